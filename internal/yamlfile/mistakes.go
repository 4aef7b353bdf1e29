package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The mistakes here are those that the parser passes over, or blames on something else.

// AsUTF8 goes by a byte-order mark, and removes it.
func AsUTF8(data []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data) // it replaces what it cannot read
	return text
}

func lineAt(text []byte, offset int) int {
	return 1 + bytes.Count(text[:min(offset, len(text))], []byte("\n"))
}

// checkSpaces finds a space from a web page or a word processor where YAML needs a
// plain one. YAML would take it for a letter of a name.
func checkSpaces(text []byte) error {
	if !bytes.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf }) {
		return nil
	}
	const odd = `([\x{a0}\x{2000}-\x{200b}\x{202f}\x{3000}])`
	found := regexp.MustCompile(`(?m)^(?:[ \t-]*|[^#"'\n]*?[:,\[{][ \t]*)` + odd).FindSubmatchIndex(text)
	if found == nil {
		return nil
	}
	r, _ := utf8.DecodeRune(text[found[2]:])
	return fmt.Errorf("line %d: there is a no-break space or the like (%U) where YAML needs a plain space; type it again", lineAt(text, found[2]), r)
}

// checkNotManifest names a file that wraps the rules for Kubernetes.
func checkNotManifest(doc Value) error {
	pairs, _ := doc.Pairs("")
	for _, p := range pairs {
		if kind, _ := p.Value.Text(""); p.Name == "kind" {
			return p.Key.Errorf("this is a Kubernetes object of the kind %.40q, not a rules file; "+
				"mount a ConfigMap as a folder, or save what is under its data as a file", kind)
		}
	}
	return nil
}

// syntaxError also names where the enclosing value began, which is where an
// unclosed bracket or quote has to be mended.
func syntaxError(err error, text []byte) error {
	e, ok := errors.AsType[*yaml.LoadError](err)
	switch {
	case ok && e.Stage == yaml.ReaderStage: // it knows only the offset
		return fmt.Errorf("line %d: %s; save the file as UTF-8 text", lineAt(text, e.Mark.Index), e.Message)
	case !ok || e.Mark.Line == 0:
		return err
	case isIndentedByTab(text, e.Mark.Line):
		return fmt.Errorf("line %d: found a tab in the indentation, where YAML takes only spaces", e.Mark.Line)
	case e.ContextMsg == "" || e.ContextMark.Line == e.Mark.Line:
		return fmt.Errorf("line %d: %s", e.Mark.Line, e.Message)
	default:
		return fmt.Errorf("line %d: %s (%s that starts on line %d)", e.Mark.Line, e.Message, e.ContextMsg, e.ContextMark.Line)
	}
}

func isIndentedByTab(text []byte, number int) bool {
	for line := range bytes.Lines(text) {
		if number--; number == 0 {
			return bytes.HasPrefix(bytes.TrimLeft(line, " -"), []byte("\t"))
		}
	}
	return false
}

// Package yamlfile walks YAML files strictly, with a line number in every error.
package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

const (
	// MaxBytes is the size of the largest file.
	MaxBytes = 8 << 20
	// Aliases can make a small file stand for a huge one.
	maxValues = 2_000_000
	maxDepth  = 64
)

// ReadFile reads one byte more than MaxBytes at most, so Documents can refuse it.
func ReadFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, MaxBytes+1))
}

// A Value is a node of a document, with aliases resolved.
type Value struct{ node *yaml.Node }

// Documents returns the documents that are not empty.
func Documents(data []byte) (docs []Value, err error) {
	if len(data) > MaxBytes {
		return nil, fmt.Errorf("the file is larger than %d MiB", MaxBytes>>20)
	}
	data = AsUTF8(data)
	if err := checkSpaces(data); err != nil {
		return nil, err
	}
	budget := maxValues
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return docs, nil
		} else if err != nil {
			return nil, syntaxError(err, data)
		}
		v := value(doc.Content[0])
		if err := v.measure(&budget, maxDepth); err != nil {
			return nil, err
		}
		if err := checkNotManifest(v); err != nil {
			return nil, err
		}
		if !v.IsNull() {
			docs = append(docs, v)
		}
	}
}

func value(n *yaml.Node) Value {
	if n.Kind == yaml.AliasNode {
		return Value{n.Alias}
	}
	return Value{n}
}

func (v Value) measure(budget *int, depth int) error {
	if *budget--; *budget < 0 {
		return v.Errorf("the file holds more than %d values, with its aliases written out", maxValues)
	}
	if depth == 0 {
		return v.Errorf("values are nested more than %d deep", maxDepth)
	}
	for _, child := range v.node.Content {
		if err := value(child).measure(budget, depth-1); err != nil {
			return err
		}
	}
	return nil
}

// Line is where the value starts, from 1.
func (v Value) Line() int { return v.node.Line }

// Errorf returns an error at the value's line.
func (v Value) Errorf(format string, args ...any) error { return v.Wrap(fmt.Errorf(format, args...)) }

// Wrap puts the value's line before an error, and leaves nil alone.
func (v Value) Wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("line %d: %w", v.Line(), err)
}

// IsNull reports whether the value was left empty.
func (v Value) IsNull() bool { return v.node.Tag == "!!null" }

// IsMap reports whether the value has fields.
func (v Value) IsMap() bool { return v.node.Kind == yaml.MappingNode }

// IsList reports whether the value has items.
func (v Value) IsList() bool { return v.node.Kind == yaml.SequenceNode }

// Text returns a scalar as it was written, so that 007 stays 007.
func (v Value) Text(what string) (string, error) {
	if v.node.Kind != yaml.ScalarNode || v.IsNull() && v.node.Value == "" {
		return "", v.Errorf("%s needs a single value", what)
	}
	return v.node.Value, nil
}

// Bool reads true, false, yes, no, on or off.
func (v Value) Bool(what string) (b bool, err error) {
	if v.IsNull() || v.node.Decode(&b) != nil {
		return false, v.Errorf("%s must be true or false", what)
	}
	return b, nil
}

// Items returns a list's items. Any other value counts as a list of one.
func (v Value) Items() []Value {
	if !v.IsList() {
		return []Value{v}
	}
	items := make([]Value, len(v.node.Content))
	for i, n := range v.node.Content {
		items[i] = value(n)
	}
	return items
}

// A Pair is one key of a map, with its value.
type Pair struct {
	Name       string
	Key, Value Value
}

// Pairs returns a map's pairs, followed by those that "<<" merges in. An error
// never quotes a key, which may be a secret.
func (v Value) Pairs(what string) (pairs []Pair, err error) {
	if !v.IsMap() {
		return nil, v.Errorf("%s must be a map of name: value", what)
	}
	lines := map[string]int{}
	var merged []Value
	for pair := range slices.Chunk(v.node.Content, 2) {
		p := Pair{Key: value(pair[0]), Value: value(pair[1])}
		if p.Key.node.Tag == "!!merge" {
			merged = append(merged, p.Value.Items()...)
			continue
		}
		if p.Name, err = p.Key.Text("a key"); err != nil {
			return nil, err
		}
		if line, repeated := lines[p.Name]; repeated {
			return nil, p.Key.Errorf("this key of %s repeats the one on line %d", what, line)
		}
		lines[p.Name], pairs = p.Key.Line(), append(pairs, p)
	}
	for _, source := range merged {
		inherited, err := source.Pairs(what)
		if err != nil {
			return nil, err
		}
		for _, p := range inherited {
			if _, overridden := lines[p.Name]; !overridden {
				lines[p.Name], pairs = p.Key.Line(), append(pairs, p)
			}
		}
	}
	return pairs, nil
}

// Fields maps each field that a map may have to what reads it.
type Fields map[string]func(Value) error

// Read passes each field of a map to its reader. An unknown field is an error.
func (v Value) Read(what string, fields Fields) error {
	pairs, err := v.Pairs(what)
	if err != nil {
		return err
	}
	for _, p := range pairs {
		read, known := fields[p.Name]
		if !known {
			return p.Key.Errorf("unknown field %.40q in %s; it may have %s", p.Name, what, strings.Join(slices.Sorted(maps.Keys(fields)), ", "))
		}
		if err := read(p.Value); err != nil {
			return err
		}
	}
	return nil
}

// IsFloat reports whether the value is a number with a fraction or an exponent.
func (v Value) IsFloat() bool { return v.node.Tag == "!!float" }

// Decode reads free-form data.
func Decode[T any](v Value) (data T, err error) { return data, v.Wrap(v.node.Decode(&data)) }

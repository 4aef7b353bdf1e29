package cli

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/ringfence-go/ringfence/node"
)

const maxSecretFileBytes = 64 << 10

// readSecrets returns the lines of a file of secrets or tokens, or nothing if
// there is no path. Editors' byte-order marks and line ends are no part of them.
func readSecrets(flag, path string) (secrets []string, err error) {
	if path == "" {
		return nil, nil
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(f, unicode.BOMOverride(transform.Nop)), maxSecretFileBytes+1))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	if len(data) > maxSecretFileBytes {
		return nil, fmt.Errorf("%s: %s is larger than %d KiB", flag, path, maxSecretFileBytes>>10)
	}
	for i, line := range strings.Split(string(data), "\n") {
		// A comment must never pass for a secret that anyone could guess.
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		if strings.Contains(line, " #") || strings.Contains(line, "\t#") {
			return nil, fmt.Errorf("%s: line %d of %s seems to end in a comment; give that a line of its own", flag, i+1, path)
		}
		if len(line) < node.MinSecretBytes {
			return nil, fmt.Errorf("%s: line %d of %s has %d bytes, and needs %d or more; try: openssl rand -hex 32",
				flag, i+1, path, len(line), node.MinSecretBytes)
		}
		secrets = append(secrets, line)
	}
	if len(secrets) == 0 {
		return nil, fmt.Errorf("%s: %s is empty but for lines that start with #; try: openssl rand -hex 32", flag, path)
	}
	return secrets, nil
}

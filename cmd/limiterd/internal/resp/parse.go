package resp

import (
	"bytes"
	"errors"
	"fmt"
)

// bounds say how large one command may be.
type bounds struct{ words, bytes int }

// A client that has shown no token gets little memory.
func boundsFor(admitted bool) bounds {
	if admitted {
		return bounds{words: 1024, bytes: 256 << 10}
	}
	return bounds{words: 16, bytes: 4 << 10}
}

var (
	errIncomplete = errors.New("the command has yet to arrive in full")
	// A web page can send text to any port, but cannot choose how that begins. So unlike
	// Redis this takes no commands as plain lines, but for the PING of a health check.
	errNotRESP = errors.New("a command must be an array of bulk strings")
)

// parse appends the words of the first command in data, which they point into, and returns its size.
func parse(data []byte, most bounds, words [][]byte) (_ [][]byte, size int, err error) {
	if len(data) > 0 && data[0] != '*' {
		for _, ping := range []string{"PING\r\n", "PING\n"} {
			if bytes.HasPrefix(data, []byte(ping)) {
				return append(words, data[:len("PING")]), len(ping), nil
			} else if bytes.HasPrefix([]byte(ping), data) {
				return words, 0, errIncomplete
			}
		}
	}
	count, at, err := parseLength(data, 0, '*')
	if err == nil && (count == 0 || count > most.words) {
		err = fmt.Errorf("a command must have from 1 to %d words", most.words)
	}
	for ; err == nil && count > 0; count-- {
		var length int
		length, at, err = parseLength(data, at, '$')
		switch end := at + length; {
		case err != nil:
		case end > most.bytes:
			err = fmt.Errorf("a command may have %d KiB", most.bytes>>10)
		case end+2 > len(data):
			err = errIncomplete
		case data[end] != '\r' || data[end+1] != '\n':
			err = errNotRESP
		default:
			words, at = append(words, data[at:end]), end+2
		}
	}
	return words, at, err
}

// parseLength reads a line such as "$5".
func parseLength(data []byte, at int, kind byte) (length, next int, err error) {
	const maxDigits = 9
	for i := at; i < len(data); i++ {
		switch c, digits := data[i], i-at-1; {
		case i == at && c == kind:
		case i > at && c >= '0' && c <= '9' && digits < maxDigits:
			length = 10*length + int(c-'0')
		case c != '\r' || digits < 1 || i+1 < len(data) && data[i+1] != '\n':
			return 0, 0, errNotRESP
		case i+1 < len(data):
			return length, i + 2, nil
		}
	}
	return 0, 0, errIncomplete
}

package httpapi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"reflect"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/ringfence-go/ringfence/internal/apiconv"
	"github.com/ringfence-go/ringfence/internal/request"
)

// ReadBody refuses one that is too large, too slow or not UTF-8.
func ReadBody(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	data, err := io.ReadAll(http.MaxBytesReader(w, r.Body, apiconv.MaxRequestBytes))
	var tooLarge *http.MaxBytesError
	switch {
	case errors.As(err, &tooLarge):
		return nil, Refuse(http.StatusRequestEntityTooLarge, fmt.Errorf("the body is larger than %d KiB", apiconv.MaxRequestBytes>>10))
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, Refuse(http.StatusRequestTimeout, fmt.Errorf("the body took more than %s to arrive", ReadTimeout))
	case err != nil:
		return nil, request.Invalid("reading the body: " + err.Error())
	case !utf8.Valid(data): // the decoder would turn different keys into the same one
		return nil, request.Invalid("the body is not UTF-8")
	}
	return bytes.TrimPrefix(data, []byte("\uFEFF")), nil
}

func readJSON[T any](w http.ResponseWriter, r *http.Request, into *T) error {
	data, err := ReadBody(w, r)
	if err != nil {
		return err
	}
	if err := cmp.Or(decodeStrictly(data, into), checkSurrogates(data)); err != nil {
		return request.Invalid(err.Error())
	}
	return nil
}

// checkSurrogates refuses an escape that is half of a pair. The decoder would
// turn all such into one character, and different keys into the same one.
func checkSurrogates(data []byte) error {
	const size = len(`\u0000`)
	escaped := func(at int) rune {
		if at+size > len(data) || data[at] != '\\' || data[at+1] != 'u' {
			return 0
		}
		r, _ := strconv.ParseUint(string(data[at+2:at+size]), 16, 16) // the decoder reports bad digits
		return rune(r)
	}
	for i := 0; i < len(data); i++ {
		if data[i] != '\\' {
			continue
		}
		if r := escaped(i); utf16.IsSurrogate(r) {
			if utf16.DecodeRune(r, escaped(i+size)) == utf8.RuneError {
				return fmt.Errorf("%s is half of a character", data[i:i+size])
			}
			i += size
		}
		i++
	}
	return nil
}

func decodeStrictly[T any](data []byte, into *T) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	var (
		mismatch *json.UnmarshalTypeError
		syntax   *json.SyntaxError
	)
	switch err := decoder.Decode(into); {
	case errors.Is(err, io.EOF):
		return errors.New("the body is empty; send a JSON object")
	case errors.As(err, &syntax), errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("malformed JSON: %w", err)
	case errors.As(err, &mismatch) && mismatch.Field != "":
		return fmt.Errorf("%s must be %s, not %.40s", mismatch.Field[strings.LastIndex(mismatch.Field, ".")+1:], describeType(mismatch.Type), mismatch.Value)
	case errors.As(err, &mismatch):
		return fmt.Errorf("expected a JSON object, not %.40s", mismatch.Value)
	case err != nil:
		return fmt.Errorf("%.200s", strings.TrimPrefix(err.Error(), "json: "))
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return errors.New("malformed JSON: something follows the object")
	}
	return nil
}

func describeType(t reflect.Type) string {
	if t == reflect.TypeFor[span]() || t == reflect.TypeFor[*span]() {
		return `a string like "30s"`
	}
	switch t.Kind() {
	case reflect.Int, reflect.Int64:
		return "a whole number that fits 64 bits"
	case reflect.Slice:
		return "a list"
	case reflect.Struct:
		return "an object"
	default:
		return "a " + t.Kind().String()
	}
}

// WriteJSON answers with a body that no cache keeps.
func WriteJSON[T any](w http.ResponseWriter, status int, body T) error {
	data, err := json.Marshal(body)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_, _ = w.Write(append(data, '\n')) // a client that has gone needs no answer
	return nil
}

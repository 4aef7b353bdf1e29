package server

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"reflect"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/grpc/codes"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/apiconv"
	"github.com/ringfence-go/ringfence/internal/calls"
)

type requestJSON struct {
	Rule   string      `json:"rule"`
	Key    string      `json:"key"`
	Cost   int64       `json:"cost"`
	Limits []limitJSON `json:"limits"`
}

func (r requestJSON) request() ringfence.Request {
	req := ringfence.Request{Rule: r.Rule, Key: r.Key, Cost: r.Cost}
	for _, l := range r.Limits {
		req.Limits = append(req.Limits, ringfence.Limit(l))
	}
	return req
}

// A limitJSON has the two forms that a limit has in the rules file.
type limitJSON ringfence.Limit

func (l *limitJSON) UnmarshalJSON(data []byte) (err error) {
	var text string
	if json.Unmarshal(data, &text) == nil {
		*(*ringfence.Limit)(l), err = ringfence.ParseLimit(text)
		return err
	}
	var fields struct {
		Count   int64  `json:"count"`
		Window  string `json:"window"`
		Buckets int    `json:"buckets"`
	}
	if err := decodeStrictly(data, &fields); err != nil {
		return fmt.Errorf("limits: %w", err)
	}
	l.Count, l.Buckets = fields.Count, fields.Buckets
	l.Window, err = ringfence.ParseWindow(fields.Window)
	return err
}

type decisionJSON struct {
	Allowed      bool  `json:"allowed"`
	Limit        int64 `json:"limit"`
	WindowMS     int64 `json:"window_ms"`
	Remaining    int64 `json:"remaining"`
	RetryAfterMS int64 `json:"retry_after_ms"`
	ResetAfterMS int64 `json:"reset_after_ms"`
	Degraded     bool  `json:"degraded"`
	WouldDeny    bool  `json:"would_deny,omitempty"`
}

func asJSON(d ringfence.Decision) decisionJSON {
	return decisionJSON{
		Allowed: d.Allowed, Limit: d.Limit, WindowMS: d.Window.Milliseconds(), Remaining: d.Remaining,
		RetryAfterMS: roundUp(d.RetryAfter, time.Millisecond), ResetAfterMS: roundUp(d.ResetAfter, time.Millisecond),
		Degraded: d.Degraded, WouldDeny: d.WouldDeny,
	}
}

func roundUp(d, unit time.Duration) int64 { return int64((d + unit - 1) / unit) }

func readJSON[T any](w http.ResponseWriter, r *http.Request, into *T) error {
	data, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBodyBytes))
	var tooLarge *http.MaxBytesError
	switch {
	case errors.As(err, &tooLarge):
		return httpError{http.StatusRequestEntityTooLarge, fmt.Errorf("the body is larger than %d KiB", maxBodyBytes>>10)}
	case errors.Is(err, os.ErrDeadlineExceeded):
		return httpError{http.StatusRequestTimeout, fmt.Errorf("the body took more than %s to arrive", readTimeout)}
	case err != nil:
		return calls.Invalid("reading the body: " + err.Error())
	case !utf8.Valid(data): // the decoder would turn different keys into the same one
		return calls.Invalid("the body is not UTF-8")
	}
	if err := decodeStrictly(bytes.TrimPrefix(data, []byte("\uFEFF")), into); err != nil {
		return calls.Invalid(err.Error())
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
		return fmt.Errorf("%s must be %s, not %.40s", mismatch.Field, describeType(mismatch.Type), mismatch.Value)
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

func writeJSON[T any](w http.ResponseWriter, status int, body T) error {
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

// An httpError is one that only HTTP has.
type httpError struct {
	status int
	error
}

type errorJSON struct {
	Error  string `json:"error"`
	Reason string `json:"reason,omitempty"`
}

func writeError(w http.ResponseWriter, err error) {
	var own httpError
	if errors.As(err, &own) {
		_ = writeJSON(w, own.status, errorJSON{Error: err.Error()})
		return
	}
	kind, status := apiconv.KindOf(err), http.StatusServiceUnavailable
	switch kind.Code {
	case codes.InvalidArgument:
		status = http.StatusBadRequest
	case codes.NotFound:
		status = http.StatusNotFound
	case codes.Internal:
		status = http.StatusInternalServerError
	default:
	}
	_ = writeJSON(w, status, errorJSON{err.Error(), kind.Reason})
}

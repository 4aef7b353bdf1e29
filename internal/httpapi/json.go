package httpapi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/big"
	"net/http"
	"os"
	"reflect"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/apiconv"
	"github.com/ringfence-go/ringfence/internal/request"
)

type requestJSON struct {
	Rule    string      `json:"rule"`
	Key     string      `json:"key"`
	Cost    *whole      `json:"cost"`
	Limits  []limitJSON `json:"limits"`
	Lease   string      `json:"lease"`
	Shadow  bool        `json:"shadow"`
	Reserve bool        `json:"reserve"`
	Receipt string      `json:"receipt"`
	ForMS   *whole      `json:"for_ms"`
}

func (r requestJSON) request() ringfence.Request {
	req := ringfence.Request{Rule: r.Rule, Key: r.Key, Lease: r.Lease, Shadow: r.Shadow, Reserve: r.Reserve, Receipt: r.Receipt}
	if r.ForMS != nil {
		req.For = r.ForMS.milliseconds()
	}
	if r.Cost != nil {
		req.Cost = request.ExplicitCost(int64(*r.Cost))
	}
	for _, l := range r.Limits {
		req.Limits = append(req.Limits, ringfence.Limit(l))
	}
	return req
}

// A whole number may be written 12, 12.0 or 1.2e1: many languages send every number as a float.
type whole int64

// milliseconds keeps an absurd number out of bounds, where it would wrap round.
func (w whole) milliseconds() time.Duration {
	return time.Duration(min(max(int64(w), -1), ringfence.MaxWindow.Milliseconds()+1)) * time.Millisecond
}

func (w *whole) UnmarshalJSON(data []byte) error {
	text := string(data)
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil && text != "null" {
		// The bounds keep absurd numbers away from the exact arithmetic.
		_, exponent, _ := strings.Cut(strings.ToLower(text), "e")
		var exact big.Rat
		if len(text) <= 40 && len(exponent) <= 3 {
			if _, ok := exact.SetString(text); ok && exact.IsInt() && exact.Num().IsInt64() {
				n, err = exact.Num().Int64(), nil
			}
		}
		if err != nil {
			return &json.UnmarshalTypeError{Value: text, Type: reflect.TypeFor[int64]()}
		}
	}
	*w = whole(n)
	return nil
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
		Name     string `json:"name"`
		Spelled  string `json:"limit"`
		FromDay  *whole `json:"from_day"`
		Count    whole  `json:"count"`
		Window   span   `json:"window"`
		Burst    *whole `json:"burst"`
		Buckets  whole  `json:"buckets"`
		Per      string `json:"per"`
		Zone     string `json:"zone"`
		InFlight whole  `json:"in_flight"`
		Lease    span   `json:"lease"`
	}
	if err := decodeStrictly(data, &fields); err != nil {
		return fmt.Errorf("limits: %w", err)
	}
	if fields.Burst != nil && *fields.Burst < 1 {
		return errors.New("limits: burst must be 1 or more")
	}
	*(*ringfence.Limit)(l), err = request.LimitFields{
		Name: fields.Name, Spelled: fields.Spelled, FromDay: (*int64)(fields.FromDay), Burst: int64(*cmp.Or(fields.Burst, new(whole))),
		Count: int64(fields.Count), Buckets: int64(fields.Buckets), InFlight: int64(fields.InFlight),
		Window: time.Duration(fields.Window), Lease: time.Duration(fields.Lease), Per: fields.Per, Zone: fields.Zone,
	}.Limit()
	return err
}

type span time.Duration

func (s *span) UnmarshalText(text []byte) (err error) {
	if len(text) > 0 {
		*(*time.Duration)(s), err = ringfence.ParseWindow(string(text))
	}
	return err
}

type decisionJSON struct {
	Allowed      bool            `json:"allowed"`
	Limit        int64           `json:"limit"`
	WindowMS     int64           `json:"window_ms"`
	Remaining    int64           `json:"remaining"`
	RetryAfterMS int64           `json:"retry_after_ms"`
	ResetAfterMS int64           `json:"reset_after_ms"`
	Degraded     bool            `json:"degraded"`
	Cause        ringfence.Cause `json:"cause,omitempty"`
	WouldDeny    bool            `json:"would_deny,omitempty"`
	Shadow       bool            `json:"shadow,omitempty"`
	InFlight     bool            `json:"in_flight,omitempty"`
	Lease        string          `json:"lease,omitempty"`
	LeaseMS      int64           `json:"lease_ms,omitempty"`
	Receipt      string          `json:"receipt,omitempty"`
	LimitName    string          `json:"limit_name,omitempty"`
	Blocked      bool            `json:"blocked,omitempty"`
	*errorJSON
}

func asJSON(d ringfence.Decision) decisionJSON {
	return decisionJSON{
		Allowed: d.Allowed, Limit: d.Limit, WindowMS: d.Window.Milliseconds(), Remaining: d.Remaining,
		RetryAfterMS: request.RoundUp(d.RetryAfter, time.Millisecond), ResetAfterMS: request.RoundUp(d.ResetAfter, time.Millisecond),
		Degraded: d.Degraded, Cause: d.Cause, WouldDeny: d.WouldDeny, Shadow: d.Shadow,
		InFlight: d.InFlight, Lease: d.Lease, LeaseMS: d.LeaseFor.Milliseconds(), Receipt: d.Receipt,
		LimitName: d.LimitName, Blocked: d.Blocked,
	}
}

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

package resp

import (
	"errors"
	"strconv"
	"strings"

	"github.com/ringfence-go/ringfence"
)

// A reply is written the same in both versions of the protocol, but for a map.
type reply []byte

func (r *reply) header(kind byte, n int64) {
	*r = append(strconv.AppendInt(append(*r, kind), n, 10), '\r', '\n')
}

func (r *reply) array(n int) { r.header('*', int64(n)) }

func (r *reply) integers(numbers ...int64) {
	for _, n := range numbers {
		r.header(':', n)
	}
}

func (r *reply) texts(texts ...string) {
	for _, text := range texts {
		r.header('$', int64(len(text)))
		*r = append(append(*r, text...), '\r', '\n')
	}
}

func (r *reply) status(text string) { *r = append(append(append(*r, '+'), text...), '\r', '\n') }

// A codedError has another first word than ERR, which clients go by.
type codedError struct {
	code string
	error
}

func (r *reply) fail(err error) {
	code := "ERR"
	if coded, ok := errors.AsType[codedError](err); ok {
		code = coded.code
	} else if errors.Is(err, ringfence.ErrClosed) {
		code = "TRYAGAIN"
	}
	*r = append(*r, "-"+code+" "+strings.NewReplacer("\r", " ", "\n", " ").Replace(err.Error())+"\r\n"...)
}

func one(b bool) int64 {
	if b {
		return 1
	}
	return 0
}

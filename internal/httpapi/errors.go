package httpapi

import (
	"errors"
	"net/http"

	"google.golang.org/grpc/codes"

	"github.com/ringfence-go/ringfence/internal/apiconv"
)

// A refusal is an error that only HTTP has.
type refusal struct {
	status int
	error
}

// Refuse gives an error the status of its answer.
func Refuse(status int, err error) error { return refusal{status, err} }

type errorJSON struct {
	Error  string `json:"error"`
	Reason string `json:"reason,omitempty"`
}

// WriteError answers with the status that an error's kind has.
func WriteError(w http.ResponseWriter, err error) {
	if own, ok := errors.AsType[refusal](err); ok {
		_ = WriteJSON(w, own.status, errorJSON{Error: err.Error()})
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
	_ = WriteJSON(w, status, errorJSON{err.Error(), kind.Reason})
}

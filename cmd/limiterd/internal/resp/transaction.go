package resp

import (
	"bytes"
	"errors"

	"github.com/ringfence-go/ringfence/internal/request"
)

// Many clients wrap a pipeline in MULTI and EXEC unless told not to. Here that is a pipeline
// still: other clients' calls may come between its commands.
type transaction struct {
	commands [][][]byte
	bytes    int
	broken   bool
}

const maxTransactionBytes = 1 << 20

// transact reports whether it has dealt with a command.
func (s *session) transact(p *pipeline, words [][]byte) bool {
	t, name := s.transaction, words[0]
	if t == nil && string(name) != "MULTI" || string(name) == "QUIT" {
		return false
	}
	switch out := &p.next().out; {
	case t == nil:
		if out.okUnless(s.refusals[request.Deciding]); s.admitted() {
			s.transaction = &transaction{}
		}
	case string(name) == "DISCARD":
		s.transaction = nil
		out.status("OK")
	case string(name) == "EXEC" && t.broken:
		s.transaction = nil
		out.fail(codedError{"EXECABORT", errors.New("nothing was done, because of an earlier error")})
	case string(name) == "EXEC":
		s.transaction = nil
		out.array(len(t.commands))
		for _, command := range t.commands {
			s.run(p, command)
		}
	default:
		if err := t.add(words); err != nil {
			t.broken, t.commands = true, nil
			out.fail(err)
		} else {
			out.status("QUEUED")
		}
	}
	return true
}

func (t *transaction) add(words [][]byte) error {
	if _, call := callNamed(string(words[0])); call == nil && string(words[0]) != "PING" {
		return unknown(words[0])
	}
	own := make([][]byte, len(words))
	for i, word := range words {
		own[i], t.bytes = bytes.Clone(word), t.bytes+len(word)+8
	}
	if t.bytes > maxTransactionBytes {
		return errors.New("a transaction may have 1 MiB; send a plain pipeline")
	}
	t.commands = append(t.commands, own)
	return nil
}

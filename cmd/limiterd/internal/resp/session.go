package resp

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ringfence-go/ringfence/internal/request"
)

// A session is what one client has said of itself.
type session struct {
	*Server
	id, protocol int64
	refusals     [request.Admin + 1]error
	throttleRule string
	transaction  *transaction // between MULTI and EXEC
	quitting     bool
}

func (s *session) present(token string) {
	for needs := range s.refusals {
		s.refusals[needs] = nil
		if err := s.Admit(request.Level(needs), token); err != nil && token == "" {
			s.refusals[needs] = codedError{"NOAUTH", errors.New("this command needs one of limiterd's tokens as the password")}
		} else if err != nil {
			s.refusals[needs] = codedError{"NOPERM", err}
		}
	}
}

func (s *session) admitted() bool { return s.refusals[request.Deciding] == nil }

// run starts one command, whose words are valid only until it returns.
func (s *session) run(p *pipeline, words [][]byte) {
	name := words[0]
	for i, c := range name {
		if c >= 'a' && c <= 'z' {
			name[i] -= 'a' - 'A'
		}
	}
	if s.transact(p, words) {
		return
	}
	needs, call := callNamed(string(name))
	if call == nil {
		if out := &p.next().out; !s.converse(out, string(name), words[1:]) {
			out.fail(unknown(name))
		}
		return
	}
	err := s.refusals[needs]
	if err == nil {
		err = call(s, p, words[1:])
	} else if needs == request.Deciding {
		s.OnRefusal(string(name), err)
	}
	if err != nil {
		p.next().out.fail(err)
	}
}

// Clients that try a command in order to learn of the server look for the first two words.
func unknown(name []byte) error {
	return fmt.Errorf("unknown command %.40q: this is a rate limiter, not a Redis store. It has CL.THROTTLE, DEL, RF.ALLOW, RF.ALLOWALL, RF.PEEK, RF.SETTLE and RF.RELEASE", name)
}

// redisVersion is for clients that choose their ways by it.
const redisVersion = "7.0.0"

// converse answers what clients send by themselves, and reports whether it knew the command.
func (s *session) converse(out *reply, name string, args [][]byte) bool {
	switch {
	case name == "PING" && len(args) == 0:
		out.status("PONG")
	case (name == "PING" || name == "ECHO") && len(args) == 1:
		out.texts(string(args[0]))
	case name == "HELLO":
		if err := s.hello(out, args); err != nil {
			out.fail(err)
		}
	case name == "AUTH" && (len(args) == 1 || len(args) == 2):
		out.okUnless(s.authenticate(args[len(args)-1]))
	case name == "SELECT" && len(args) == 1:
		out.okUnless(s.selectDatabase(string(args[0])))
	case name == "INFO":
		out.texts("# Server\r\nredis_version:" + redisVersion + "\r\nserver_name:ringfence\r\nredis_mode:standalone\r\nloading:0\r\nrole:master\r\ncluster_enabled:0\r\n")
	case name == "CLUSTER":
		out.fail(errors.New("This instance has cluster support disabled")) //nolint:staticcheck // clients look for these words
	case name == "CLIENT" && len(args) > 0 && bytes.EqualFold(args[0], []byte("ID")):
		out.integers(s.id)
	case name == "CLIENT" && len(args) > 0 && isClientSetting(args[0]), name == "QUIT":
		out.status("OK")
		s.quitting = name == "QUIT"
	default:
		return false
	}
	return true
}

func isClientSetting(word []byte) bool {
	return slices.Contains([]string{"SETNAME", "SETINFO", "TRACKING", "NO-EVICT", "NO-TOUCH"}, strings.ToUpper(string(word)))
}

func (r *reply) okUnless(err error) {
	if err != nil {
		r.fail(err)
	} else {
		r.status("OK")
	}
}

// authenticate takes no notice of a user's name.
func (s *session) authenticate(token []byte) error {
	if err := s.Admit(request.Trusted, string(token)); err != nil {
		s.OnRefusal("AUTH", err)
		return codedError{"WRONGPASS", err}
	}
	s.present(string(token))
	return nil
}

// selectDatabase keeps each one's keys apart, as Redis does.
func (s *session) selectDatabase(number string) error {
	n, err := strconv.ParseUint(number, 10, 4)
	if err != nil {
		return errors.New("the database must be from 0 to 15")
	}
	if s.throttleRule = ThrottleRule; n > 0 {
		s.throttleRule = fmt.Sprint(ThrottleRule, "/", n)
	}
	return nil
}

func (s *session) hello(out *reply, args [][]byte) error {
	protocol := s.protocol
	if len(args) > 0 {
		if protocol, _ = strconv.ParseInt(string(args[0]), 10, 8); protocol != 2 && protocol != 3 {
			return codedError{"NOPROTO", errors.New("the protocol must be 2 or 3")}
		}
		args = args[1:]
	}
	for len(args) > 0 {
		switch option := strings.ToUpper(string(args[0])); {
		case option == "SETNAME" && len(args) >= 2:
			args = args[2:]
		case option == "AUTH" && len(args) >= 3:
			if err := s.authenticate(args[2]); err != nil {
				return err
			}
			args = args[3:]
		default:
			return errors.New("HELLO takes a protocol, then AUTH user token, and SETNAME name")
		}
	}
	const pairs = 7
	if s.protocol = protocol; protocol == 3 {
		out.header('%', pairs)
	} else {
		out.array(2 * pairs)
	}
	out.texts("server", "ringfence", "version", redisVersion, "proto")
	out.integers(protocol)
	out.texts("id")
	out.integers(s.id)
	out.texts("mode", "standalone", "role", "master", "modules")
	out.array(0)
	return nil
}

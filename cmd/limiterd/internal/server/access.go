package server

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"net"
	"net/netip"
	"strings"

	"github.com/ringfence-go/ringfence/internal/request"
)

// Access says who may call what. Without any token, a loopback listener is open
// to everything and any other to nothing.
type Access struct {
	// Tokens allow every call, or every call but an administrator's if there
	// are AdminTokens.
	Tokens, AdminTokens []string
	// OpenDecisions lets anyone make the calls that free no quota.
	OpenDecisions bool
}

var (
	errNoToken   = errors.New(`this call needs a token: send "Authorization: Bearer TOKEN"`)
	errLocked    = errors.New("this call needs a token on this address, and limiterd was started without --token-file")
	errBadToken  = errors.New("the token is not valid")
	errNotAdmin  = errors.New("this call needs the admin token")
	errWrongHost = errors.New("a listener on loopback answers only to a loopback address or localhost in the Host header")
)

// A gate applies an Access to one listener.
type gate struct {
	Access
	loopback bool
}

func newGate(access Access, addr net.Addr) gate {
	tcp, ok := addr.(*net.TCPAddr)
	return gate{access, ok && tcp.IP.IsLoopback()}
}

func (g gate) hasTokens() bool { return len(g.Tokens)+len(g.AdminTokens) > 0 }

func (g gate) admit(needs request.Level, authorization string) error {
	scheme, token, _ := strings.Cut(authorization, " ")
	token = strings.TrimSpace(token)
	switch {
	case needs == request.Anyone, needs == request.Deciding && g.OpenDecisions, g.loopback && !g.hasTokens():
		return nil
	case !g.hasTokens():
		return errLocked
	case !strings.EqualFold(scheme, "Bearer"):
		return errNoToken
	case matches(g.AdminTokens, token):
		return nil
	case !matches(g.Tokens, token):
		return errBadToken
	case needs == request.Admin && len(g.AdminTokens) > 0:
		return errNotAdmin
	}
	return nil
}

// matches takes the same time whatever the token has in common with the others.
func matches(tokens []string, token string) bool {
	given, found := sha256.Sum256([]byte(token)), 0
	for _, t := range tokens {
		known := sha256.Sum256([]byte(t))
		found |= subtle.ConstantTimeCompare(given[:], known[:])
	}
	return found == 1
}

// admitHost stops a web page that points its own name at loopback, which to the
// browser is a request to the page's own origin. A page cannot know a token.
func (g gate) admitHost(hostPort, authorization string) error {
	host, _, err := net.SplitHostPort(hostPort)
	if err != nil {
		host = strings.Trim(hostPort, "[]")
	}
	ip, err := netip.ParseAddr(host)
	if !g.loopback || strings.EqualFold(host, "localhost") || err == nil && (ip.IsLoopback() || ip.IsUnspecified()) ||
		g.hasTokens() && g.admit(request.Trusted, authorization) == nil {
		return nil
	}
	return errWrongHost
}

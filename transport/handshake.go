package transport

import (
	"context"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/credentials"
)

// ErrIncompatible marks a peer that trying again will not help with.
var ErrIncompatible = errors.New("incompatible peer")

var errWrongSecret = fmt.Errorf("%w: it has a different cluster secret", ErrIncompatible)

type versionError struct{ theirs, ours uint8 }

func (e versionError) Error() string {
	return fmt.Sprintf("%v: it speaks protocol version %d, and this node version %d", ErrIncompatible, e.theirs, e.ours)
}

func (versionError) Unwrap() error { return ErrIncompatible }

const magic = "ringfence"

// A handshake starts each connection. Both ends first state their version and
// whether they have a secret, so that each can say why it refuses the other.
type handshake struct {
	version    uint8
	tls        *tls.Config // nil without a secret
	logger     *slog.Logger
	complaints rate.Sometimes
}

func newHandshake(cfg Config) (*handshake, error) {
	h := &handshake{version: cfg.Version, logger: cfg.Logger, complaints: rate.Sometimes{First: 3, Interval: 10 * time.Second}}
	if len(cfg.Secrets) == 0 {
		return h, nil
	}
	var keys []ed25519.PrivateKey
	for _, secret := range cfg.Secrets {
		seed, err := hkdf.Key(sha256.New, []byte(secret), nil, "ringfence peer identity", ed25519.SeedSize)
		if err != nil {
			return nil, err
		}
		keys = append(keys, ed25519.NewKeyFromSeed(seed))
	}
	template := &x509.Certificate{}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, keys[0].Public(), keys[0])
	if err != nil {
		return nil, err
	}
	// A peer is trusted for holding a key that the secret gives. Names, dates
	// and chains play no part, so the usual verification is replaced.
	h.tls = &tls.Config{
		MinVersion: tls.VersionTLS13, SessionTicketsDisabled: true, DynamicRecordSizingDisabled: true,
		Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: keys[0]}},
		ClientAuth:   tls.RequireAnyClientCert, InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			presented, _ := state.PeerCertificates[0].PublicKey.(ed25519.PublicKey)
			if !slices.ContainsFunc(keys, func(k ed25519.PrivateKey) bool { return presented.Equal(k.Public()) }) {
				return errWrongSecret
			}
			return nil
		},
	}
	return h, nil
}

func (h *handshake) greet(conn net.Conn) error {
	ours := append([]byte(magic), h.version, 0)
	if h.tls != nil {
		ours[len(magic)+1] = 1
	}
	if _, err := conn.Write(ours); err != nil {
		return err
	}
	theirs := make([]byte, len(ours))
	if _, err := io.ReadFull(conn, theirs); err != nil {
		return fmt.Errorf("no greeting from a Ringfence node: %w", err)
	}
	switch version, hasSecret := theirs[len(magic)], theirs[len(magic)+1] == 1; {
	case string(theirs[:len(magic)]) != magic:
		return fmt.Errorf("%w: it is not the cluster port of a Ringfence node", ErrIncompatible)
	case version != h.version:
		return versionError{version, h.version}
	case hasSecret && h.tls == nil:
		return fmt.Errorf("%w: it has a cluster secret, and this node has none", ErrIncompatible)
	case !hasSecret && h.tls != nil:
		return fmt.Errorf("%w: this node has a cluster secret, and it has none", ErrIncompatible)
	}
	return nil
}

func (h *handshake) asClient(ctx context.Context, conn net.Conn) (net.Conn, error) {
	if err := h.greet(conn); err != nil || h.tls == nil {
		return conn, err
	}
	secured := tls.Client(conn, h.tls)
	return secured, secured.HandshakeContext(ctx)
}

func (h *handshake) asServer(conn net.Conn) (net.Conn, error) {
	if err := h.greet(conn); err != nil || h.tls == nil {
		return conn, err
	}
	secured := tls.Server(conn, h.tls)
	err := secured.Handshake()
	// The client checks first, and crypto/tls gives its alert no type.
	if err != nil && strings.Contains(err.Error(), "bad certificate") {
		err = errWrongSecret
	}
	return secured, err
}

// complain logs sparingly, because the other end keeps trying.
func (h *handshake) complain(what, addr string, err error) {
	h.complaints.Do(func() { h.logger.Warn(what, "address", addr, "error", err) })
}

// serverCredentials runs the handshake where gRPC gives it a goroutine and a
// deadline. A server calls no other method.
type serverCredentials struct {
	credentials.TransportCredentials
	handshake *handshake
}

func (c serverCredentials) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	secured, err := c.handshake.asServer(conn)
	if errors.Is(err, ErrIncompatible) {
		c.handshake.complain("refused a peer", conn.RemoteAddr().String(), err)
	}
	return secured, nil, err
}

func (serverCredentials) Info() credentials.ProtocolInfo { return credentials.ProtocolInfo{} }

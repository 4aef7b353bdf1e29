package cli

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"

	"github.com/ringfence-go/ringfence/cmd/limiterd/internal/server"
	"github.com/ringfence-go/ringfence/internal/guard/alarm"
	"github.com/ringfence-go/ringfence/node"
)

type apiFlags struct {
	HTTP           string `name:"http" placeholder:"IP:PORT" help:"The HTTP API. Default: the --bind IP, port 8080."`
	GRPC           string `name:"grpc" placeholder:"IP:PORT" help:"The gRPC API. Default: the --bind IP, port 8081."`
	RESP           string `name:"resp" placeholder:"IP:PORT" help:"Serve the Redis protocol here too, for CL.THROTTLE and a few more commands. Default: off."`
	TokenFile      string `placeholder:"FILE" help:"Bearer tokens for the APIs, one a line. Needed on any address but loopback."`
	AdminTokenFile string `placeholder:"FILE" help:"Separate tokens for the calls that administer the cluster. Default: those of --token-file."`
	OpenDecisions  bool   `help:"Let anyone who reaches the APIs ask for decisions, and so use up any key's quota, without a token."`
	TLSCert        string `name:"tls-cert" and:"tls" placeholder:"FILE" help:"Serve the APIs over TLS with this PEM certificate. Reloaded like the rules."`
	TLSKey         string `name:"tls-key" and:"tls" placeholder:"FILE" help:"The certificate's key."`
}

// listen returns a server's configuration, but for what it is to serve.
func (f apiFlags) listen(bind string, certificate *reloader[tls.Certificate], logger *slog.Logger) (cfg server.Config, err error) {
	cfg = server.Config{Logger: logger, Alarms: alarm.NewBoard(logger), Access: server.Access{OpenDecisions: f.OpenDecisions}}
	cluster, err := node.ParseBind(bind)
	if err != nil {
		return cfg, fmt.Errorf("--bind: %w", err)
	}
	if cfg.Access.Tokens, err = readSecrets("--token-file", f.TokenFile); err != nil {
		return cfg, err
	}
	if cfg.Access.AdminTokens, err = readSecrets("--admin-token-file", f.AdminTokenFile); err != nil {
		return cfg, err
	}
	if f.TLSCert != "" {
		if _, err := certificate.loadFirst(); err != nil {
			return cfg, err
		}
		cfg.TLS = &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			return certificate.current.Load(), nil
		}}
	}
	if cfg.HTTP, err = listenOn(f.HTTP, netip.AddrPortFrom(cluster.Addr(), 8080)); err != nil {
		return cfg, fmt.Errorf("--http: %w", err)
	}
	if cfg.GRPC, err = listenOn(f.GRPC, netip.AddrPortFrom(cluster.Addr(), 8081)); err != nil {
		return cfg, errors.Join(fmt.Errorf("--grpc: %w", err), cfg.HTTP.Close())
	}
	if f.RESP != "" {
		if cfg.RESP, err = listenOn(f.RESP, netip.AddrPort{}); err != nil {
			return cfg, errors.Join(fmt.Errorf("--resp: %w", err), closeListeners(cfg))
		}
	}
	return cfg, nil
}

func listenersOf(cfg server.Config) []net.Listener {
	return slices.DeleteFunc([]net.Listener{cfg.HTTP, cfg.GRPC, cfg.RESP}, func(l net.Listener) bool { return l == nil })
}

func closeListeners(cfg server.Config) (err error) {
	for _, l := range listenersOf(cfg) {
		err = errors.Join(err, l.Close())
	}
	return err
}

func listenOn(flag string, addr netip.AddrPort) (_ net.Listener, err error) {
	if flag != "" {
		if addr, err = node.ParseBind(flag); err != nil {
			return nil, err
		}
	}
	return net.Listen("tcp", addr.String())
}

func warnIfLocked(cfg server.Config) {
	if len(cfg.Access.Tokens)+len(cfg.Access.AdminTokens) > 0 || cfg.Access.OpenDecisions {
		return
	}
	for _, l := range listenersOf(cfg) {
		if !l.Addr().(*net.TCPAddr).IP.IsLoopback() {
			cfg.Logger.Warn("this API answers only health checks until there is a --token-file or --open-decisions", "address", l.Addr())
		}
	}
}

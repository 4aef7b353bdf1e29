package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/ringfence-go/ringfence/node"
)

const (
	remoteTimeout  = 75 * time.Second // a call may queue for a minute
	dialTimeout    = 2 * time.Second
	maxAnswerBytes = 8 << 20
)

// remoteFlags say which running node a command talks to.
type remoteFlags struct {
	HTTP           []string `name:"http" default:"127.0.0.1:8080" placeholder:"ADDR" help:"A node's HTTP API, as host:port or a URL. Of several, the first that is up is asked. Default: ${default}."`
	TokenFile      string   `placeholder:"FILE" help:"A file whose first line is the API token."`
	AdminTokenFile string   `placeholder:"FILE" help:"The same, used in preference to --token-file."`
	JSON           bool     `name:"json" help:"Print JSON, for scripts."`
}

// fetch posts the body, or gets the path if there is none.
func fetch[T any](ctx context.Context, f remoteFlags, path string, body []byte) (answer T, raw json.RawMessage, err error) {
	if raw, err = f.call(ctx, path, body); err == nil && json.Unmarshal(raw, &answer) != nil {
		err = fmt.Errorf("the answer from %s is not limiterd's", strings.Join(f.HTTP, " or "))
	}
	return answer, raw, err
}

// post makes a call of the API, and prints its answer if that is wanted as JSON.
func post[Answer, Body any](ctx context.Context, f remoteFlags, streams Streams, call string, body Body) (answer Answer, printed bool, err error) {
	data, err := json.Marshal(body)
	if err != nil {
		return answer, false, err
	} else if bytes.ContainsRune(data, utf8.RuneError) { // the flag parser has made all bad bytes the same
		return answer, false, errors.New("the key is not UTF-8")
	}
	answer, raw, err := fetch[Answer](ctx, f, "/v1/"+call, data)
	if err == nil && f.JSON {
		_, err = streams.Out.Write(raw)
	}
	return answer, f.JSON, err
}

// call goes on to the next address only if nothing was sent, so that no call is made twice.
func (f remoteFlags) call(ctx context.Context, path string, body []byte) (json.RawMessage, error) {
	failures := []error{}
	for _, addr := range strings.Fields(strings.Join(f.HTTP, " ")) {
		answer, err := f.callAt(ctx, addr, path, body)
		if failure, ok := errors.AsType[*net.OpError](err); !ok || failure.Op != "dial" {
			return answer, err
		}
		failures = append(failures, err)
	}
	return nil, cmp.Or(errors.Join(failures...), errors.New("--http names no address"))
}

func (f remoteFlags) callAt(ctx context.Context, addr, path string, body []byte) (json.RawMessage, error) {
	ctx, cancel := context.WithTimeout(ctx, remoteTimeout)
	defer cancel()
	base, method := strings.TrimSuffix(addr, "/"), http.MethodPost
	// The same LIMITERD_HTTP may have told a node to listen on all addresses.
	if addr, err := node.ParseBind(base); err == nil && addr.Addr().IsUnspecified() {
		base = fmt.Sprint("127.0.0.1:", addr.Port())
	}
	if !strings.Contains(base, "://") {
		if _, _, err := net.SplitHostPort(base); err != nil {
			return nil, fmt.Errorf("--http needs host:port or a URL: %w", err)
		}
		base = "http://" + base
	}
	if body == nil {
		method = http.MethodGet
	}
	req, err := http.NewRequestWithContext(ctx, method, base+path, bytes.NewReader(body))
	if err != nil {
		return nil, fmt.Errorf("--http: %w", err)
	}
	if tokens, err := readSecrets("the token file", cmp.Or(f.AdminTokenFile, f.TokenFile)); err != nil {
		return nil, err
	} else if len(tokens) > 0 {
		req.Header.Set("Authorization", "Bearer "+tokens[0])
	}
	client := http.Client{Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: dialTimeout}).DialContext, DisableKeepAlives: true}}
	res, err := client.Do(req)
	if err != nil {
		return nil, fmt.Errorf("no answer from limiterd's HTTP API at %s: %w", addr, err)
	}
	defer res.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(res.Body, maxAnswerBytes))
	if err != nil || res.StatusCode == http.StatusOK || res.StatusCode == http.StatusTooManyRequests {
		return answer, err
	}
	var failure struct{ Error string }
	switch {
	case json.Unmarshal(answer, &failure) != nil || failure.Error == "":
		return nil, fmt.Errorf("%s: %.200q", res.Status, bytes.TrimSpace(answer))
	case res.StatusCode == http.StatusUnauthorized:
		return nil, fmt.Errorf("%s (here, with --token-file)", failure.Error)
	default:
		return nil, errors.New(failure.Error)
	}
}

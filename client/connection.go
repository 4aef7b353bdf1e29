package client

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/ringfence-go/ringfence/api/limiterv1"
	"github.com/ringfence-go/ringfence/internal/apiconv"
	"github.com/ringfence-go/ringfence/internal/behalf"
)

const (
	// A node speaks every 200 ms. Counting ticks keeps this process's own stall
	// from counting as the node's silence.
	listenEvery   = 250 * time.Millisecond
	maxSilence    = 5
	lookUpTimeout = 2 * time.Second
	redialAfter   = 100 * time.Millisecond
	// maxAnswersBytes has room for several lists of exceptions.
	maxAnswersBytes = 64 << 20
	flowWindow      = 4 << 20
)

var (
	errNotReady = errors.New("the node is not ready")
	errSilent   = errors.New("the node has fallen silent")
)

// An endpoint is an address, and the name that its certificate should bear.
type endpoint struct{ addr, name string }

// stayConnected tries the nodes in random order, which spreads clients over them.
// It settles for one that is not ready only when none was.
func (c *Client) stayConnected(ctx context.Context) {
	var lost endpoint
	for wantReady := true; ctx.Err() == nil; {
		connected := false
		for _, e := range c.lookUp(ctx, lost) {
			heard, err := c.talk(ctx, e, wantReady)
			c.calls.streamLost(fmt.Errorf("%s: %w", e.addr, err))
			if heard {
				connected, lost = true, e
				break
			}
		}
		if wantReady = connected || !wantReady; wantReady && !connected {
			select {
			case <-time.After(redialAfter):
			case <-ctx.Done():
			}
		}
	}
}

// lookUp puts the node that was lost last at the end.
func (c *Client) lookUp(ctx context.Context, lost endpoint) (endpoints []endpoint) {
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	for _, name := range c.cfg.Addrs {
		host, port, _ := net.SplitHostPort(name)
		ips, err := net.DefaultResolver.LookupHost(ctx, host)
		if err != nil {
			c.calls.streamLost(err)
		}
		for _, ip := range ips {
			endpoints = append(endpoints, endpoint{net.JoinHostPort(ip, port), name})
		}
	}
	rand.Shuffle(len(endpoints), func(i, j int) { endpoints[i], endpoints[j] = endpoints[j], endpoints[i] })
	if i := slices.Index(endpoints, lost); i >= 0 {
		endpoints = append(slices.Delete(endpoints, i, i+1), lost)
	}
	return endpoints
}

// talk returns why the stream ended, and whether the node ever spoke on it.
func (c *Client) talk(ctx context.Context, e endpoint, wantReady bool) (heard bool, err error) {
	security := insecure.NewCredentials()
	if c.cfg.TLS != nil {
		security = credentials.NewTLS(c.cfg.TLS)
	}
	conn, err := grpc.NewClient("passthrough:///"+e.addr, grpc.WithAuthority(e.name), grpc.WithTransportCredentials(security),
		grpc.WithNoProxy(), grpc.WithDisableRetry(), grpc.WithStaticStreamWindowSize(flowWindow), grpc.WithStaticConnWindowSize(flowWindow))
	if err != nil {
		return false, err
	}
	defer conn.Close()
	var (
		helpers sync.WaitGroup
		silence atomic.Int32
	)
	ctx, cancel := context.WithCancel(ctx)
	defer helpers.Wait()
	defer cancel()
	helpers.Go(func() {
		awaitSilence(ctx, &silence)
		cancel()
	})

	stream, err := c.open(ctx, conn, wantReady)
	for err == nil {
		var batch *limiterv1.Answers
		if batch, err = stream.Recv(); err != nil {
			break
		}
		silence.Store(0)
		c.calls.answer(batch.GetAnswers())
		c.wake(batch.GetWake()...)
		// Nothing is sent until the node has shown that it takes the stream.
		if !heard {
			heard = true
			c.wake(behalf.Everyone) // their places are known by the node that they asked through
			helpers.Go(func() { c.send(ctx, stream) })
		}
	}
	if status.Code(err) == codes.Unauthenticated {
		return heard, fmt.Errorf("%w: %s", ErrAccess, status.Convert(err).Message())
	} else if ctx.Err() != nil {
		return heard, errSilent
	}
	return heard, err
}

func awaitSilence(ctx context.Context, silence *atomic.Int32) {
	ticker := time.NewTicker(listenEvery)
	defer ticker.Stop()
	for silence.Add(1) <= maxSilence {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

func (c *Client) open(ctx context.Context, conn *grpc.ClientConn, wantReady bool) (limiterv1.Limiter_StreamClient, error) {
	if wantReady {
		health, err := grpc_health_v1.NewHealthClient(conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{})
		if err != nil {
			return nil, err
		} else if health.GetStatus() != grpc_health_v1.HealthCheckResponse_SERVING {
			return nil, errNotReady
		}
	}
	if c.cfg.Token != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+c.cfg.Token)
	}
	return limiterv1.NewLimiterClient(conn).Stream(ctx, grpc.ForceCodecV2(apiconv.NewCodec()), grpc.MaxCallRecvMsgSize(maxAnswersBytes))
}

// send leaves it to Recv to say why the stream broke.
func (c *Client) send(ctx context.Context, stream limiterv1.Limiter_StreamClient) {
	for {
		if batch := c.calls.nextBatch(); len(batch.GetCalls()) > 0 {
			if stream.Send(batch) != nil {
				return
			}
			continue
		}
		select {
		case <-c.calls.wake:
			runtime.Gosched() // lets callers that are already runnable join the batch
		case <-ctx.Done():
			return
		}
	}
}

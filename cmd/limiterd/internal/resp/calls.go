package resp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/window"
)

// A call starts its command on the pipeline, or returns why it cannot.
type call func(s *session, p *pipeline, args [][]byte) error

func callNamed(name string) (request.Level, call) {
	switch name {
	case "CL.THROTTLE":
		return request.LevelOf(window.Take), (*session).throttle
	case "DEL", "UNLINK":
		return request.LevelOf(window.Reset), (*session).delete
	case "RF.ALLOW":
		return request.LevelOf(window.Take), (*session).allow
	case "RF.ALLOWALL":
		return request.LevelOf(window.Take), (*session).allowAll
	case "RF.PEEK":
		return request.LevelOf(window.Peek), (*session).peek
	case "RF.SETTLE":
		return request.LevelOf(window.Settle), (*session).settle
	case "RF.RELEASE":
		return request.LevelOf(window.Release), (*session).release
	}
	return request.Anyone, nil
}

func wholeNumber(name string, word []byte) (int64, error) {
	n, err := strconv.ParseInt(string(word), 10, 64)
	if err != nil || n < 0 || n > ringfence.MaxCount {
		return 0, fmt.Errorf("%s must be a whole number from 0 to %d", name, int64(ringfence.MaxCount))
	}
	return n, nil
}

// requestOf reads a rule, a key and perhaps a cost.
func requestOf(args [][]byte) (req ringfence.Request, err error) {
	if req.Rule, req.Key = string(args[0]), string(args[1]); len(args) > 2 {
		req.Cost, err = wholeNumber("the cost", args[2])
		req.Cost = request.ExplicitCost(req.Cost)
	}
	return req, err
}

// cutReserve takes a last word RESERVE, unless it stands where a rule or a key must.
func cutReserve(args [][]byte) (rest [][]byte, reserve bool) {
	if n := len(args); n > 2 && bytes.EqualFold(args[n-1], []byte("RESERVE")) {
		return args[:n-1], true
	}
	return args, false
}

func formatDecision(out *reply, d ringfence.Decision) {
	out.array(9)
	out.integers(one(d.Allowed), d.Limit, d.Remaining, request.RoundUp(d.RetryAfter, time.Millisecond), request.RoundUp(d.ResetAfter, time.Millisecond))
	out.texts(string(d.Cause), d.LimitName, d.Receipt, d.Lease)
}

func (s *session) allow(p *pipeline, args [][]byte) error {
	args, reserve := cutReserve(args)
	if len(args) != 2 && len(args) != 3 {
		return errors.New("usage: RF.ALLOW rule key [cost] [RESERVE]")
	}
	req, err := requestOf(args)
	if req.Reserve = reserve; err == nil {
		p.allow(req, formatDecision)
	}
	return err
}

func (s *session) allowAll(p *pipeline, args [][]byte) error {
	args, reserve := cutReserve(args)
	if len(args) == 0 || len(args)%3 != 0 {
		return errors.New("usage: RF.ALLOWALL rule key cost [rule key cost ...] [RESERVE]")
	}
	var reqs []ringfence.Request
	for three := range slices.Chunk(args, 3) {
		req, err := requestOf(three)
		if req.Reserve = reserve; err != nil {
			return err
		}
		reqs = append(reqs, req)
	}
	p.start(reqs, func(ctx context.Context, out *reply) error {
		ds, err := s.Limiter.AllowAll(ctx, reqs...)
		out.array(1 + len(ds))
		out.integers(one(ds.Allowed()))
		for _, d := range ds {
			formatDecision(out, d)
		}
		return err
	})
	return nil
}

func (s *session) do(p *pipeline, op window.Op, req ringfence.Request) {
	p.start([]ringfence.Request{req}, func(ctx context.Context, out *reply) error {
		d, err := request.Do(ctx, s.Limiter, op, req)
		formatDecision(out, d)
		return err
	})
}

func (s *session) peek(p *pipeline, args [][]byte) error {
	if len(args) != 2 && len(args) != 3 {
		return errors.New("usage: RF.PEEK rule key [cost]")
	}
	req, err := requestOf(args)
	if err == nil {
		s.do(p, window.Peek, req)
	}
	return err
}

func (s *session) settle(p *pipeline, args [][]byte) error {
	if len(args) != 4 {
		return errors.New("usage: RF.SETTLE rule key cost receipt")
	}
	req, err := requestOf(args)
	if req.Receipt = string(args[3]); err == nil {
		s.do(p, window.Settle, req)
	}
	return err
}

func (s *session) release(p *pipeline, args [][]byte) error {
	if len(args) != 3 {
		return errors.New("usage: RF.RELEASE rule key lease")
	}
	s.do(p, window.Release, ringfence.Request{Rule: string(args[0]), Key: string(args[1]), Lease: string(args[2])})
	return nil
}

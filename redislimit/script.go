package redislimit

import (
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ringfence-go/ringfence/internal/behalf"
	"github.com/ringfence-go/ringfence/window"
)

//go:embed script/*.lua
var scriptFiles embed.FS

func scriptSource() string {
	var source strings.Builder
	files, _ := scriptFiles.ReadDir("script") // embedded, so it is there, and sorted
	for _, f := range files {
		text, _ := scriptFiles.ReadFile("script/" + f.Name())
		source.Write(text)
	}
	return source.String()
}

// Redis expires keys by its own clock, which a test clock may lag far behind.
const testClockTTL = time.Hour

// keys share a hash slot. They hold a digest, as a key is often a secret.
func (s *store) keys(q *window.Query, origin behalf.Origin) []string {
	digest := sha256.Sum256([]byte(strconv.Itoa(len(q.Rule)) + ":" + q.Rule + q.Key))
	name := s.cfg.Prefix + "{" + base64.RawURLEncoding.EncodeToString(digest[:16]) + "}"
	keys := []string{name + "m", name + "e"}
	if origin.Client != 0 {
		keys = append(keys, fmt.Sprintf("%sc%x.%x", name, origin.Client, origin.ID))
	}
	return keys
}

func (s *store) args(q *window.Query, origin behalf.Origin) []any {
	now, leastTTL := "", int64(0)
	if s.cfg.Clock != nil {
		now, leastTTL = strconv.FormatInt(int64(s.clock()), 10), testClockTTL.Milliseconds()
	}
	args := []any{q.Op.String(), q.Cost, now, leastTTL, q.Reserve, q.OnlyNamed, q.Receipt, strconv.FormatUint(rand.Uint64(), 36), q.Revocable, q.Ahead, int64(q.For), origin.Stream,
		int64(q.Patience), q.Op.Traits().HeedsOverride && (q.Op != window.Record || origin.Client != s.backfiller), q.Override,
	}
	for i := range q.Limits {
		l := &q.Limits[i]
		log := [...]string{window.Sliding: "s", window.Calendar: "p", window.Slots: "f", window.Tokens: "t"}[l.Kind] + strconv.FormatInt(l.Name, 10)
		args = append(args, log, l.Capacity(), l.Count, int64(l.Window), int64(l.Grain+l.Elapsed), int64(l.Following))
	}
	return args
}

// What the script's first number means, if it is not a denial.
const (
	statusAllowed = iota + 1
	statusCrowded
	statusPaused
	statusOutdated
)

func verdictOf(reply *redis.Cmd, q *window.Query) (v window.Verdict, err error) {
	items, err := reply.Slice()
	if err != nil {
		return v, err
	}
	var numbers [5]int64
	ok := len(items) > len(numbers)
	for i := 0; ok && i < len(numbers); i++ {
		numbers[i], ok = items[i].(int64)
	}
	if !ok {
		return v, errors.New("the script's reply has the wrong shape")
	}
	receipt, _ := items[len(numbers)].(string)
	var detail string
	if len(items) > len(numbers)+1 {
		detail, _ = items[len(numbers)+1].(string)
	}
	v = window.Verdict{
		Allowed: numbers[0] == statusAllowed, Crowded: numbers[0] == statusCrowded, Paused: numbers[0] == statusPaused, Outdated: numbers[0] == statusOutdated,
		Tightest: uint8(numbers[1]), Remaining: numbers[2], Detail: detail,
		RetryAfter: window.Micros(numbers[3]), ResetAfter: window.Micros(numbers[4]), Receipt: receipt,
	}
	v.FitTo(q)
	return v, nil
}

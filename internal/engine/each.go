package engine

import (
	"context"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/request"
	"github.com/ringfence-go/ringfence/window"
)

// Rounds splits a batch into those that can be decided at the same time, so that the requests
// on one key are decided in the order given.
func Rounds(reqs []ringfence.Request) (rounds [][]int) {
	seen := make(map[name]int, len(reqs))
	for i := range reqs {
		key := name{rule: reqs[i].Rule, key: reqs[i].Key}
		round := seen[key]
		if seen[key]++; round == len(rounds) {
			rounds = append(rounds, make([]int, 0, len(reqs)-i))
		}
		rounds[round] = append(rounds[round], i)
	}
	return rounds
}

// Each charges requests independently.
func (e *Engine) Each(ctx context.Context, reqs []ringfence.Request) []ringfence.Outcome {
	room, outcomes, asked := e.takeParts(len(reqs)), make([]ringfence.Outcome, len(reqs)), make([]*Call, 0, len(reqs))
	defer e.parts.Put(room)
	parts, ctx := *room, request.InSteps(ctx)
	for _, round := range Rounds(reqs) {
		asked = asked[:0]
		for _, i := range round {
			if parts[i].Err = e.Prepare(ctx, &parts[i], window.Take, &reqs[i]); parts[i].Err == nil {
				asked = append(asked, &parts[i])
			}
		}
		e.decideAll(ctx, asked)
		for _, i := range round {
			if outcomes[i].Err = parts[i].Err; parts[i].Err == nil {
				outcomes[i].Err = e.Conclude(ctx, &outcomes[i].Decision, &parts[i], &reqs[i])
			}
		}
	}
	return outcomes
}

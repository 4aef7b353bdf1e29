package request

import "github.com/ringfence-go/ringfence/window"

// A Level is what a call needs, and what a token gives.
type Level uint8

// The levels.
const (
	Anyone   Level = iota // health
	Deciding              // charges quota, or looks at it
	Trusted               // refunds and releases, or looks at the cluster
	Admin                 // resets, makes exceptions, shows keys, or changes the cluster
)

// LevelOf is what an operation needs.
func LevelOf(op window.Op) Level {
	switch {
	case op == window.Reset, op == window.Block, op == window.Override, op == window.List:
		return Admin
	case op.Traits().Amends && op != window.Usage:
		return Trusted
	}
	return Deciding
}

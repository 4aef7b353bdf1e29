package node

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/protocol"
	"github.com/ringfence-go/ringfence/internal/storage"
	"github.com/ringfence-go/ringfence/window"
)

const (
	maintainEvery = time.Second
	// After a failure the next try waits this many times as long as that one took.
	retryRest = 8
	// wallStep is a change in the wall clock after which the journal's dates are written anew.
	wallStep = 50 * time.Millisecond
)

// A journal is the protocol's, kept in a folder.
type journal struct {
	node   *Node
	files  *storage.Journal
	hasten chan struct{}
	// wallLead is the wall clock less that of the windows. Records are dated by the former,
	// since downtime is the one thing that only it can tell.
	wallLead atomic.Int64
	snapshot protocol.Snapshot

	failing           bool
	failures, damaged atomic.Int64
}

func (j *journal) Append(now window.Micros, record []byte) {
	j.files.Append(int64(now)+j.wallLead.Load(), record)
}

func (j *journal) Hasten() {
	select {
	case j.hasten <- struct{}{}:
	default:
	}
}

// begin starts the node from what its folder holds.
func (j *journal) begin() (err error) {
	n, dir := j.node, ""
	if j.files, dir, err = openFolder(n.cfg); err != nil {
		return err
	}
	var saved protocol.Saved
	j.followWall()
	now := n.clock.now()
	wall := time.UnixMicro(int64(now.Windows) + j.wallLead.Load())
	loaded, err := j.files.Load(func(version int, at time.Time, record []byte) error {
		return n.core.Restore(now, version, window.Span(min(max(0, wall.Sub(at)), 2*ringfence.MaxWindow)), record, &saved)
	})
	if err == nil {
		j.announce(dir, loaded)
		saved.Partial, saved.Damaged = loaded.Partial, loaded.Partial && !loaded.Rebooted
		n.core.Begin(n.clock.now(), &saved)
		err = j.files.Begin(j.source, n.core.Status().Bytes)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("reading the journal: %w", err), j.files.Release())
	}
	n.running.Go(j.keepCopying)
	n.running.Go(j.keepMaintaining)
	return nil
}

func (j *journal) announce(dir string, loaded storage.Loaded) {
	log := j.node.cfg.Logger
	log.Info("keeping a journal", "folder", dir, "resumed", loaded.Resumed)
	for _, damage := range loaded.Damage {
		log.Error("setting a damaged file aside", "error", damage)
	}
	if j.damaged.Store(int64(len(loaded.Damage))); loaded.Partial {
		log.Warn("the journal is partial, after a reboot, a failed write or damage; counts that no other node has may be lost")
	}
}

// followWall reports whether the wall clock has stepped.
func (j *journal) followWall() bool {
	clock := &j.node.clock
	now := clock.now().Windows // first, so that a pause between the two makes records look younger
	lead := clock.wall().UnixMicro() - int64(now)
	stepped := window.Micros(lead-j.wallLead.Load()).Duration().Abs() > wallStep
	if stepped {
		j.wallLead.Store(lead)
	}
	return stepped
}

func (j *journal) source(first bool) (more bool) {
	if first {
		j.snapshot = protocol.Snapshot{}
	}
	return j.node.core.Continue(j.node.clock.now(), &j.snapshot)
}

// keepCopying has a goroutine to itself, so that calls never wait for a sync.
func (j *journal) keepCopying() {
	for {
		select {
		case <-j.files.Due():
			_ = j.files.Copy() // Maintain finds the failure
		case <-j.node.closed:
			return
		}
	}
}

func (j *journal) keepMaintaining() {
	for {
		began, rest, hasten := time.Now(), maintainEvery, j.hasten
		if j.report(j.files.Failure()); j.report(j.files.Maintain(j.source, j.followWall())) {
			rest, hasten = max(rest, retryRest*time.Since(began)), nil
		} else if j.failing {
			j.failing = false
			j.node.cfg.Logger.Info("writing the journal again")
		}
		select {
		case <-time.After(rest):
		case <-hasten:
		case <-j.node.closed:
			return
		}
	}
}

func (j *journal) report(err error) (failed bool) {
	if err == nil {
		return false
	}
	if j.failures.Add(1); !j.failing {
		j.node.cfg.Logger.Error("cannot write the journal; decisions go on, but a crash now may lose counts", "error", err)
	}
	j.failing = true
	return true
}

// close follows the protocol's Stop.
func (j *journal) close() error {
	if j.followWall() {
		_ = j.files.Maintain(j.source, true) // Close tries again
	}
	if err := j.files.Close(j.source); err != nil {
		return fmt.Errorf("closing the journal: %w", err)
	}
	return nil
}

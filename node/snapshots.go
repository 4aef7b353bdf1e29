package node

import (
	"cmp"
	"fmt"
	"iter"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/internal/cluster"
	"github.com/ringfence-go/ringfence/internal/protocol"
	"github.com/ringfence-go/ringfence/internal/storage"
	"github.com/ringfence-go/ringfence/window"
)

const (
	saveEvery = time.Second
	// A slow snapshot is followed by a longer rest, to keep to a part of one core.
	saveRestFactor, maxSaveRest = 8, 5 * time.Second
)

type snapshots struct {
	node   *Node
	folder *storage.Folder
	epoch  *cluster.Epoch // as last saved

	failing           atomic.Bool
	failures, damaged atomic.Int64
}

// folderName stays the same when a node on all addresses comes back at a new one.
// Escaping keeps any name one plain folder, and two names apart, on every system.
func folderName(cfg Config, self cluster.Member) string {
	name := cmp.Or(cfg.Name, cfg.Bind, self.Name)
	var b strings.Builder
	for i, c := range []byte(name) {
		switch {
		case c >= 'a' && c <= 'z', c >= '0' && c <= '9', c == '-', c == '.' && i > 0:
			b.WriteByte(c)
		case c == ':':
			b.WriteByte('_')
		default:
			fmt.Fprintf(&b, "%%%02x", c)
		}
	}
	return b.String()
}

func restore(n *Node) (s *snapshots, saved protocol.Saved, err error) {
	s = &snapshots{node: n}
	dir, resumed := filepath.Join(n.cfg.DataDir, folderName(n.cfg, n.self)), false
	if s.folder, err = storage.Open(dir); err != nil {
		return nil, saved, err
	}
	loaded, err := s.folder.Load(func(version int, at time.Time, frame []byte) error {
		resumed = true
		// Downtime is the one thing that only the wall clock can tell.
		age := min(max(0, n.clock.wall().Sub(at)), 2*ringfence.MaxWindow)
		return n.core.Restore(n.clock.now(), version, window.Span(age), frame, &saved)
	})
	if err != nil {
		_ = s.folder.Close()
		return nil, saved, fmt.Errorf("reading snapshots: %w", err)
	}
	n.cfg.Logger.Info("keeping snapshots", "folder", dir, "resumed", resumed)
	for _, damage := range loaded.Damage {
		n.cfg.Logger.Error("setting a damaged snapshot aside; counts that no other node has are lost", "error", damage)
	}
	s.damaged.Store(int64(len(loaded.Damage)))
	saved.Final, saved.Damaged = loaded.Final, len(loaded.Damage) > 0
	return s, saved, nil
}

func (s *snapshots) frames(whole bool) iter.Seq2[time.Time, []byte] {
	return func(yield func(time.Time, []byte) bool) {
		for frame := range s.node.core.Save(s.node.clock.now, whole) {
			if !yield(s.node.clock.wall(), frame) {
				return
			}
		}
	}
}

// keepSaving starts at once and saves each new epoch promptly: a node that was
// killed must at least know that it had a past.
func (s *snapshots) keepSaving() {
	due := time.Now()
	s.node.every(nil, func() {
		epoch, began := s.node.core.Epoch(), time.Now()
		if isDue := !began.Before(due); epoch != s.epoch || isDue && (s.folder.Stale() || s.node.core.Unsaved()) {
			s.epoch = epoch
			s.report(s.folder.Write(s.frames, false))
			due = time.Now().Add(min(max(saveEvery, saveRestFactor*time.Since(began)), maxSaveRest))
		} else if isDue {
			due = began.Add(saveEvery)
		}
	})
}

func (s *snapshots) report(err error) {
	if err != nil {
		s.failures.Add(1)
	}
	switch wasFailing := s.failing.Swap(err != nil); {
	case err != nil && !wasFailing:
		s.node.cfg.Logger.Error("cannot write snapshots; decisions go on", "error", err)
	case err == nil && wasFailing:
		s.node.cfg.Logger.Info("writing snapshots again")
	}
}

// close follows the protocol's Stop, which is what makes the snapshot complete.
func (s *snapshots) close() error {
	defer s.folder.Close()
	if err := s.folder.Write(s.frames, true); err != nil {
		return fmt.Errorf("writing the last snapshot: %w", err)
	}
	return nil
}

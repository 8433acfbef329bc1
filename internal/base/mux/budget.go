package mux

import (
	"errors"
	"sync/atomic"

	"github.com/libp2p/go-yamux/v5"
)

// What a stream may hold unread.
const (
	// BaseWindow is every stream's, so paused streams cannot crowd out a new one. yamux allows no less.
	BaseWindow = 256 << 10
	// A stream that is read fast enough grows up to maxWindow, while the Budget lasts.
	maxWindow = 8 << 20
	// MaxGrowth is what all of a process's streams may add to their BaseWindow.
	MaxGrowth = 32 << 20
)

var errBudget = errors.New("the windows have grown as far as they may")

// Budget is shared by a process's sessions. The zero value is ready.
type Budget struct{ used atomic.Int64 }

// share is one stream's part of a Budget.
type share struct {
	budget *Budget
	grown  atomic.Int64 // negative once done
}

func (b *Budget) newShare() (yamux.MemoryManager, error) { return &share{budget: b}, nil }

func (s *share) ReserveMemory(size int, priority uint8) error {
	const base = 255 // yamux's priority for a new stream
	if priority == base {
		return nil
	}
	if s.budget.used.Add(int64(size)) > MaxGrowth || s.grown.Add(int64(size)) < 0 {
		s.budget.used.Add(-int64(size))
		return errBudget
	}
	return nil
}

func (*share) ReleaseMemory(int) {}

func (s *share) Done() {
	if grown := s.grown.Swap(-1 << 40); grown > 0 {
		s.budget.used.Add(-grown)
	}
}

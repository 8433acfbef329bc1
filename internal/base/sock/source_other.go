//go:build !unix

package sock

import (
	"errors"
	"io"
)

// Source needs non-blocking reads, which this system does not offer.
type Source struct{ limit int }

// NewSource returns nil, so callers read in the ordinary way.
func NewSource(io.Reader) *Source { return nil }

// Next is unreachable without a Source.
func (*Source) Next() (*Buffer, int, error) { return nil, 0, errors.ErrUnsupported }

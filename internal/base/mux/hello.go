package mux

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
)

// A transport starts with hellos. The gateway speaks first, so a sidecar sends
// nothing to a stranger.
//
//	gateway  hello, with the lowest and the highest version that it speaks
//	sidecar  hello, with its choice twice; query
//	gateway  answer
//	sidecar  claim
//
// Only the claim moves a session to the transport. All before it may arrive late,
// twice or at another gateway, and the old transport goes on meanwhile.
type hello struct {
	Magic           [8]byte
	Lowest, Highest byte
}

const version = 2

var ownHello = hello{[8]byte([]byte("kegress\n")), version, version}

type (
	sessionID [16]byte
	challenge [16]byte
	key       [32]byte
)

type query struct {
	// Session is zero to ask for a new one.
	Session   sessionID
	Challenge challenge
}

type answer struct {
	Status byte
	// Place is the same after a restart, and differs between gateways that share an address.
	Place Place
	// Name is for people, and padded with zeros.
	Name      [63]byte
	Session   sessionID
	Challenge challenge
	// Key is a new session's. For an old one it is the proof of knowing that.
	Key key
}

const (
	statusOK = iota
	statusUnknown
	statusBusy
	statusDraining
)

type claim struct {
	// Transport counts the session's transports from 1, so that a late claim loses.
	Transport uint64
	Proof     key
}

// prove answers a challenge. The gateway's transport is 0.
func (k *key) prove(c challenge, transport uint64) key {
	mac := hmac.New(sha256.New, k[:])
	mac.Write(binary.BigEndian.AppendUint64(c[:], transport))
	return key(mac.Sum(nil))
}

func (k *key) verify(c challenge, transport uint64, proof key) bool {
	want := k.prove(c, transport)
	return hmac.Equal(want[:], proof[:])
}

type message interface {
	hello | query | answer | claim | Ticket
}

func encode[M message](b []byte, m M) []byte {
	b, _ = binary.Append(b, binary.BigEndian, m) // each has a fixed size
	return b
}

func decode[M message](r io.Reader) (m M, err error) {
	err = binary.Read(r, binary.BigEndian, &m)
	return m, err
}

// readHello fails unless the peer speaks this version.
func readHello(r io.Reader) error {
	switch h, err := decode[hello](r); {
	case err != nil:
		return err
	case h.Magic != ownHello.Magic:
		return ErrProtocol
	case h.Lowest > version || h.Highest < version:
		return fmt.Errorf("%w in version %d, only in %d to %d", ErrProtocol, version, h.Lowest, h.Highest)
	}
	return nil
}

func (a *answer) name() string {
	name, _, _ := bytes.Cut(a.Name[:], []byte{0})
	return hostName(name)
}

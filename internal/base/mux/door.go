package mux

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
)

// An attached gateway is dialled by name, through a Konnectivity server. A door is a name that gives
// a [Ticket]. That is another name, which takes one transport. format.md says why there are both.
const (
	// Domain ends all those names. No DNS server has it (RFC 6761).
	Domain = ".kegress.invalid"
	// AnyDoor is every gateway's.
	AnyDoor = "gateway" + Domain
	// Port is too high to be one. So no client can ask for it, and an agent refuses it without a lookup.
	Port = "99998"
	// SideDoors is the number of their pairs. Two gateways of 256 have them all in common.
	SideDoors = 8
)

// ID is a gateway's, until it restarts.
type ID [8]byte

// NewID returns a random one.
func NewID() (id ID) {
	_, _ = rand.Read(id[:])
	return id
}

// Door is the one that only this gateway has.
func (id ID) Door() string { return fmt.Sprintf("g-%x%s", id, Domain) }

// SharedDoors are those at which it offers new sessions.
func (id ID) SharedDoors() []string {
	doors := []string{AnyDoor}
	for bit := range SideDoors {
		doors = append(doors, SideDoor(bit, int(id[0]>>bit&1)))
	}
	return doors
}

// Place stays the same when a gateway restarts, and no other gateway has it.
type Place [8]byte

// PlaceOf returns the place that text stands for.
func PlaceOf(text string) Place {
	sum := sha256.Sum256([]byte(text))
	return Place(sum[:])
}

// Door tells a gateway that has restarted, and so has another ID, from one that is only out of reach.
func (p Place) Door() string { return fmt.Sprintf("p-%x%s", p, Domain) }

// SideDoor leads past a gateway that is frozen or full, to those whose ID has that value in that bit.
func SideDoor(bit, value int) string { return fmt.Sprintf("b%d-%d%s", bit, value, Domain) }

// Ticket is what a door says, after a hello.
type Ticket struct {
	Gateway ID
	Number  [16]byte
}

// NewTicket returns one whose name has never been used.
func (id ID) NewTicket() Ticket {
	t := Ticket{Gateway: id}
	_, _ = rand.Read(t.Number[:])
	return t
}

// Name is where its transport is taken.
func (t Ticket) Name() string { return fmt.Sprintf("t-%x%s", t.Number, Domain) }

// Bytes returns all that the door says.
func (t Ticket) Bytes() []byte { return encode(encode(nil, ownHello), t) }

// ReadTicket reads that.
func ReadTicket(r io.Reader) (Ticket, error) {
	if err := readHello(r); err != nil {
		return Ticket{}, err
	}
	return decode[Ticket](r)
}

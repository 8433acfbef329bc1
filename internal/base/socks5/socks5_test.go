package socks5

import (
	"errors"
	"testing"
)

var requests = []struct {
	wire string
	want Request
	err  error
}{
	{"\x05\x01\x00\x01\x7f\x00\x00\x01\x01\xbb", Request{"127.0.0.1", 443}, nil},
	{"\x05\x01\x00\x03\x03a.b\x01\x85", Request{"a.b", 389}, nil},
	{"\x05\x01\x00\x04\xfd\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x07\x00\x50", Request{"fd00::7", 80}, nil},
	{"\x05\x02\x00\x03\x01a\x00\x50", Request{}, ErrCommand},
	{"\x05\x01\x00\x09\x00", Request{}, ErrAddress},
	{"\x04\x01", Request{}, ErrVersion},
}

func TestParseRequest(t *testing.T) {
	for _, c := range requests {
		got, n, err := ParseRequest([]byte(c.wire + "early"))
		if got != c.want || !errors.Is(err, c.err) || err == nil && n != len(c.wire) {
			t.Errorf("%q: got %v, %d, %v", c.wire, got, n, err)
		}
	}
}

// However a message is cut, the parser waits, and then takes no more than the message.
func FuzzParse(f *testing.F) {
	f.Add([]byte("\x05\x02\x02\x00rest"))
	for _, c := range requests {
		f.Add([]byte(c.wire))
	}
	request := func(b []byte) (int, error) {
		_, n, err := ParseRequest(b)
		return n, err
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		for _, parse := range []func([]byte) (int, error){ParseGreeting, request} {
			n, err := parse(b)
			if err != nil {
				continue
			}
			if again, err := parse(b[:n]); again != n || err != nil {
				t.Fatalf("%q alone: %d, %v", b[:n], again, err)
			}
			for i := range n {
				if _, err := parse(b[:i]); !errors.Is(err, ErrShort) {
					t.Fatalf("%q cut at %d: %v", b, i, err)
				}
			}
		}
	})
}

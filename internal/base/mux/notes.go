package mux

import "strings"

// A note tells the gateway something for its log.
//
//	STREAM=0 KIND=3 LENGTH, then TOPIC(1) and text
type topic byte

const (
	// topicSidecar is the sidecar's name, and topicTarget the name behind the next stream's address.
	topicSidecar topic = 1
	topicTarget  topic = 2

	maxHostName = 253
)

func (s *Session) sendNote(about topic, text string) {
	if text == "" {
		return
	}
	text = text[:min(len(text), maxHostName)]
	frame := append(s.head(0, kindRefused, 1+len(text)), byte(about))
	s.record(append(frame, text...))
}

// takeNote passes over a topic that it does not know.
func (s *Session) takeNote(about topic, text []byte) {
	switch about {
	case topicSidecar:
		s.name = hostName(text)
	case topicTarget:
		s.nextTarget = hostName(text)
	}
}

// hostName keeps only what a host name may have, since the two ends have different owners.
func hostName(text []byte) string {
	return strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '-' || r == '.' {
			return r
		}
		return '_'
	}, string(text[:min(len(text), maxHostName)]))
}

// Request is what a sidecar asks of a new stream.
type Request struct {
	// Address is unchecked.
	Address string
	// Target is the name that led to it, and Sidecar is who asks. Both may be empty.
	Target, Sidecar string
}

package httpconnect

import (
	"errors"
	"io"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kegress/kegress/internal/tunnel/wire"
)

// Replies of v0.34.0 and of OpenShift 4.23, which answer after the dial.
const (
	oddFailure  = "HTTP/0.1 502 Bad Gateway\r\nContent-Type: text/plain; charset=utf-8\r\n\r\n"
	agentDied   = "HTTP/1.1 502 Bad Gateway\r\nContent-Type: text/plain; charset=utf-8\r\n\r\nBackend context error: context canceled\r\n"
	noneToAsk   = "HTTP/1.1 500 Internal Server Error\r\nContent-Type: text/plain\r\n\r\ncurrently no tunnels available: No agent available"
	sshGreeting = "SSH-2.0-x\r\n"
)

func TestAnswersAfterTheDial(t *testing.T) {
	for name, c := range map[string]struct {
		dials []play
		reply string
		err   error
	}{
		"refused":                   {[]play{says(oddFailure, refusedText)}, "", wire.ErrRefused},
		"the agent dies":            {[]play{says(agentDied)}, "", wire.ErrNoAgent},
		"another takes over":        {[]play{says(agentDied), says(established, "hi")}, "hi", nil},
		"replicas of each age":      {[]play{says(noneToAsk), says(agentDied), says(earlyOK, "hi")}, "hi", nil},
		"a target's own 503":        {[]play{says(established, lateRefusal)}, lateRefusal, nil},
		"a greeting around the 200": {[]play{says(sshGreeting, established[:9], established[9:]+"more")}, sshGreeting + "more", nil},
		"an H ahead of the 200":     {[]play{says("H", established)}, "H", nil},
		"a greeting and a close":    {[]play{says(sshGreeting)}, sshGreeting, nil},
		"a close alone":             {[]play{says()}, "", wire.ErrRefused},
		"no 200 at all":             {[]play{saysAndStays(sshGreeting)}, "", wire.ErrBadReply},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				if got, err := newScript(t, says(oddFailure, invalidPort), c.dials...).ask(""); got != c.reply || !errors.Is(err, c.err) {
					t.Errorf("got %q, %v; want %q, %v", got, err, c.reply, c.err)
				}
			})
		})
	}
}

func TestALostAgentResetsNoLaterStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lasting := func(p *peer) { p.say(established); time.Sleep(2 * young) }
		s := newScript(t, says(noneToAsk), lasting, lasting, says(established, "hi"))
		var cut sync.WaitGroup
		for range 2 {
			cut.Go(func() {
				if _, err := s.ask(""); !errors.Is(err, io.ErrUnexpectedEOF) {
					t.Errorf("a stream of the lost agent ended with %v", err)
				}
			})
		}
		cut.Wait()
		if got, err := s.ask(""); got != "hi" || err != nil {
			t.Errorf("the next agent's stream gave %q, %v", got, err)
		}
	})
}

//go:build cluster

package cluster

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kegress/kegress/bench/internal/labtest"
)

// silence is how long a stream may stand still before it counts as cut.
const silence = 30 * time.Second

// kubectl is the tenant's, by WebSocket or by SPDY.
type kubectl struct {
	*hosted
	protocol string
}

func (h *hosted) kubectlFlags() string {
	return "--server=https://" + h.server + ":6443 --tls-server-name=localhost"
}

func (k kubectl) command(ctx context.Context, line string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "kubectl", strings.Fields(k.kubectlFlags()+" "+line)...)
	cmd.Dir = k.dir
	on := fmt.Sprint(k.protocol == "WebSocket")
	cmd.Env = append(k.environ(), "KUBECTL_REMOTE_COMMAND_WEBSOCKETS="+on, "KUBECTL_PORT_FORWARD_WEBSOCKETS="+on)
	return cmd
}

// converse runs a command while talk uses its input and output. talk must call alive now and then.
func (k kubectl) converse(line string, talk func(in io.Writer, out *bufio.Reader, alive func()) error) error {
	ctx, kill := context.WithCancel(context.Background())
	defer kill()
	cmd := k.command(ctx, line)
	var complaints bytes.Buffer
	cmd.Stderr = &complaints
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return err
	}
	watchdog := time.AfterFunc(silence, kill)
	defer watchdog.Stop()
	err := talk(in, bufio.NewReader(out), func() { watchdog.Reset(silence) })
	kill()
	_ = cmd.Wait() // it has been killed
	if err != nil {
		return fmt.Errorf("%w: %.300s", err, complaints.String())
	}
	return nil
}

// echoes requires each of many lines to come back, until ctx ends.
func echoes(ctx context.Context, in io.Writer, out *bufio.Reader, alive func()) error {
	for n := 0; ctx.Err() == nil; n++ {
		sent := fmt.Sprintln(n, rand.Text())
		if _, err := io.WriteString(in, sent); err != nil {
			return err
		}
		if got, err := out.ReadString('\n'); got != sent {
			return errors.Join(fmt.Errorf("line %d came back as %q", n, got), err)
		}
		alive()
		time.Sleep(100 * time.Millisecond)
	}
	return nil
}

func (k kubectl) exec(ctx context.Context) error {
	return k.converse("exec --stdin talker -c counter -- cat", func(in io.Writer, out *bufio.Reader, alive func()) error {
		return echoes(ctx, in, out, alive)
	})
}

func (k kubectl) portForward(ctx context.Context) error {
	return k.converse("port-forward talker --address 127.0.0.1 :7000", func(_ io.Writer, out *bufio.Reader, alive func()) error {
		line, _ := out.ReadString('\n')
		conn, err := net.Dial("tcp", regexp.MustCompile(`127\S+`).FindString(line))
		if err != nil {
			return err
		}
		defer conn.Close()
		return echoes(ctx, conn, bufio.NewReader(conn), alive)
	})
}

func (k kubectl) logs(ctx context.Context) error {
	return k.converse("logs --follow --tail=1 talker -c counter", func(_ io.Writer, out *bufio.Reader, alive func()) error {
		for last := 0; ctx.Err() == nil; alive() {
			var n int
			if _, err := fmt.Fscanln(out, &n); err != nil || last > 0 && n != last+1 {
				return errors.Join(fmt.Errorf("line %d followed line %d", n, last), err)
			}
			last = n
		}
		return nil
	})
}

// cp copies a file there and back.
func (k kubectl) cp(context.Context) error {
	ctx, cancel := context.WithTimeout(context.Background(), silence)
	defer cancel()
	sent := make([]byte, 4<<20)
	_, _ = rand.Read(sent) // it never fails
	name := k.protocol
	if err := os.WriteFile(k.path(name), sent, 0o600); err != nil {
		return err
	}
	for _, line := range []string{name + " talker:/files/" + name, "talker:/files/" + name + " " + name + ".back"} {
		if out, err := k.command(ctx, "cp -c counter "+line).CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %.300s", err, out)
		}
	}
	if got, err := os.ReadFile(k.path(name + ".back")); !bytes.Equal(got, sent) {
		return errors.Join(fmt.Errorf("%d other bytes came back", len(got)), err)
	}
	return nil
}

type stream func(kubectl, context.Context) error

var allStreams = map[string]stream{"exec": kubectl.exec, "logs": kubectl.logs, "port-forward": kubectl.portForward, "cp": kubectl.cp}

// keepStreaming runs each stream by each protocol, and again whenever it ends, until stop is called.
func (h *hosted) keepStreaming(streams map[string]stream) (stop func() map[string]*tally) {
	ctx, cancel := context.WithCancel(context.Background())
	tallies := map[string]*tally{}
	var wg sync.WaitGroup
	for name, run := range streams {
		count := new(tally)
		tallies[name] = count
		for _, protocol := range []string{"WebSocket", "SPDY"} {
			wg.Go(func() {
				for ; ctx.Err() == nil; time.Sleep(time.Second) {
					count.note(time.Now(), run(kubectl{h, protocol}, ctx))
				}
			})
		}
	}
	stop = func() map[string]*tally {
		cancel()
		wg.Wait()
		return tallies
	}
	h.Cleanup(func() { stop() })
	time.Sleep(3 * time.Second) // for them to begin
	return stop
}

// report logs how many of each have failed. If they must not, each is an error.
func (h *hosted) report(what string, mustHold bool, tallies map[string]*tally) {
	h.Helper()
	for _, name := range slices.Sorted(maps.Keys(tallies)) {
		count := tallies[name]
		h.Logf("%s: %s failed: %s %q", what, name, count, count.failed[:min(2, len(count.failed))])
		if mustHold && len(count.failed) > 0 || count.made == 0 {
			h.Errorf("%s: %s: %q", what, name, count.failed)
		}
	}
}

// pauses has the readers of a log and of some commands, and then an upload's, wait for longer than any of kegress's timeouts. It returns the admission calls meanwhile.
func (h *hosted) pauses() *tally {
	h.Helper()
	const size = "40000000"
	labtest.Eventually(h, patience, func() error {
		out, err := h.try("kubectl logs talker -c long | wc -c")
		return judge("the long log", out, err, []string{size})
	})
	stop := h.keepAdmitting(0)
	// Each command has a connection of its own, so together they meet most pairs of a server and an agent.
	h.sh(`pause() { kubectl `+h.kubectlFlags()+` "$@" | (sleep 45; wc -c); }
		for i in 1 2 3 4; do pause exec talker -c counter -- sh -c 'sleep 5; head -c `+size+` /dev/zero' & done
		sleep 3; pause logs talker -c long; wait`, strings.Repeat(size+" ", 4)+size)
	calls := stop()
	h.sh("head -c "+size+" /dev/zero | kubectl "+h.kubectlFlags()+" exec --stdin talker -c counter -- sh -c 'sleep 40; wc -c'", size)
	return calls
}

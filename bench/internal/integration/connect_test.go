package integration

import (
	"context"
	"crypto/rand"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/subject"
)

// connect runs "kegress connect". It requires an exit code, and a complaint only if that is not 0.
func (s sidecar) connect(code int, target string, in io.Reader, complaint string) string {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), 2*patience)
	defer cancel()
	argv := s.commandOf("connect", target)
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	var stdout, stderr strings.Builder
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = s.Env, in, &stdout, &stderr
	err := cmd.Run()
	if cmd.ProcessState.ExitCode() != code || !strings.Contains(stderr.String(), complaint) || (code == 0) != (stderr.Len() == 0) || strings.Contains(stderr.String(), "hunter2") {
		s.t.Errorf("connect %s: %v, %q; want exit code %d and %q", target, err, stderr.String(), code, complaint)
	}
	return stdout.String()
}

// keptOpen is input that has no end after text, like a terminal.
func keptOpen(t *testing.T, text string) *os.File {
	r, w, err := os.Pipe()
	labtest.Check(t, err)
	t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	labtest.Must(w.WriteString(text))(t)
	return r
}

func TestConnectCommand(t *testing.T) {
	eachCarrier(t, func(t *testing.T, place subject.Place, _ *lab.Tunnel, gateway string) {
		const raw, size = "db.corp.test:7", 3_000_000
		s := startSidecar(t, place, "serve --rule=denied.corp.test=deny"+proxyFlags+gateway, subject.Settings{})
		sum := lab.Checksum(lab.Pattern(size))
		upload := func(line string) io.Reader { return io.MultiReader(strings.NewReader(line), lab.Pattern(size)) }
		is := func(what, got, want string) {
			t.Helper()
			if got != want {
				t.Errorf("%s: got %.80q, want %q", what, got, want)
			}
		}

		is("a download", lab.Checksum(strings.NewReader(s.connect(0, raw, keptOpen(t, "source x 3000000\n"), ""))), sum)
		is("an upload", s.connect(0, raw, upload("sink x 3000000\n"), ""), sum+"\n")
		is("a reply after the input's end", s.connect(0, raw, strings.NewReader("late x 300\n"), ""), "late x 300\n")
		for target, way := range map[string]lab.Way{"git.shared.test:22": lab.ViaTunnel, "https://git.shared.test:22": lab.ViaTunnelProxy} {
			line := "late " + rand.Text() + "\n"
			is("a greeting", s.connect(0, target, keptOpen(t, line), ""), lab.Greeting+line)
			arrival, _ := s.lab.Journal.Await(lab.Arrival, strings.Fields(line)[1], patience)
			is("the way to "+target, string(arrival.Way), string(way))
		}
		for target, complaint := range map[string]string{
			lab.RefusingAddress + ":7": "refused", "ldap://u:hunter2@denied.corp.test": "denied", "db.corp.test": "the port is missing", "ldap://u:hunter2": "malformed",
		} {
			is(target, s.connect(1, target, keptOpen(t, ""), complaint), "")
		}
		if gateway == "" {
			return // Konnectivity passes on no half-close and no reset
		}
		is("a half-close", s.connect(0, raw, upload("pause x 0\n"), ""), sum+"\n")
		s.connect(1, raw, keptOpen(t, "reset x\n"), "target")
		token := rand.Text()
		s.connect(0, raw, upload("listen "+token+"\n"), "")
		departure, _ := s.lab.Journal.Await(lab.Departure, token, patience)
		is("an upload after the target's half-close", departure.Detail, sum)
	})
}

package bench

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/subject"
)

// The download's thirds are each more than the buffers on the way hold.
const restartedDownload = 3 * 32_000_000

// showRestarts replaces the server and then the agent under one download, with the gateway and without.
func showRestarts(kegress subject.Subject, place subject.Place) error {
	if _, err := place.Tunnel.Attach("", "gateway"); err != nil {
		return err
	}
	fmt.Printf("\nA download of %d MB, while the Konnectivity server and then the agent are killed and replaced\n", restartedDownload/1_000_000)
	for _, s := range []subject.Subject{kegress.WithGateway(lab.Attached), kegress} {
		running, err := s.Start(place, subject.Settings{})
		if err != nil {
			return err
		}
		read, whole, err := downloadThroughRestarts(place.Tunnel, running.Endpoints[client.Connect].Address)
		name := map[bool]string{true: "with the attached gateway", false: "without it"}[s.Gateway != ""]
		switch running.Stop(); {
		case err != nil:
			return fmt.Errorf("%s: %w", name, err)
		case whole:
			fmt.Printf("  %-26s arrived whole, with the right checksum\n", name)
		case s.Gateway != "":
			return fmt.Errorf("%s, it was cut after %d bytes", name, read)
		default:
			fmt.Printf("  %-26s was cut after %d MB\n", name, read/1_000_000)
		}
	}
	return nil
}

func downloadThroughRestarts(tunnel *lab.Tunnel, proxy string) (read int, whole bool, _ error) {
	conn, err := client.Open(client.Connect, proxy, "registry."+lab.CorpZone+":7")
	if err != nil {
		return 0, false, err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	download := &interrupted{from: conn, faults: []func() error{tunnel.Servers[0].Replace, tunnel.Agents[0].Replace}}
	_, err = fmt.Fprintln(conn, "source -", restartedDownload)
	whole = lab.Checksum(download) == lab.Checksum(lab.Pattern(restartedDownload))
	return download.read, whole, errors.Join(err, download.err)
}

// interrupted strikes a fault after each third.
type interrupted struct {
	from         io.Reader
	faults       []func() error
	read, struck int
	err          error // of a fault
}

func (r *interrupted) Read(p []byte) (int, error) {
	if r.struck < len(r.faults) && r.read > (r.struck+1)*restartedDownload/3 {
		r.err = errors.Join(r.err, r.faults[r.struck]())
		r.struck++
	}
	n, err := r.from.Read(p)
	r.read += n
	return n, err
}

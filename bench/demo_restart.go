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
func showRestarts(kegress subject.Subject, l *lab.Lab, options lab.TunnelOptions) error {
	tunnel, err := l.StartTunnel(options)
	if err != nil {
		return err
	}
	fmt.Printf("\nA download of %d MB, while the Konnectivity server and then the agent are killed and replaced\n", restartedDownload/1_000_000)
	return withAndWithout(kegress, subject.At(l, tunnel), func(proxy string, byGateway bool) (string, error) {
		conn, err := client.Open(client.Connect, proxy, "registry."+lab.CorpZone+":7")
		if err != nil {
			return "", err
		}
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(time.Minute))
		download := &interrupted{from: conn, faults: []func() error{tunnel.Servers[0].Replace, tunnel.Agents[0].Replace}}
		_, err = fmt.Fprintln(conn, "source -", restartedDownload)
		whole := lab.Checksum(download) == lab.Checksum(lab.Pattern(restartedDownload))
		switch err = errors.Join(err, download.err); {
		case err != nil:
			return "", err
		case whole:
			return "arrived whole, with the right checksum", nil
		case byGateway:
			return "", fmt.Errorf("it was cut after %d bytes", download.read)
		}
		return fmt.Sprintf("was cut after %d MB", download.read/1_000_000), nil
	})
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

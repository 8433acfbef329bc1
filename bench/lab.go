package bench

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/conformance"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/process"
	"github.com/kegress/kegress/bench/internal/subject"
	"github.com/kegress/kegress/internal/base/target"
)

// controlSocket is where a running lab takes requests to run the suite. The
// suite runs in that process, since it steers the servers and reads their journal.
const controlSocket = "control.sock"

type labRequest struct {
	Name, Proxy string
	Fronts      []client.Front
	Filter      filter
}

type labAnswer struct {
	Run   conformance.Run
	Error string
}

// tunnelFlags are the flags of the commands that run one tunnel.
func tunnelFlags(f *pflag.FlagSet) *lab.TunnelOptions {
	o := new(lab.TunnelOptions)
	f.StringVar(&o.Mode, "mode", lab.HTTPConnect, "the Konnectivity server's mode: http-connect or grpc")
	addKonnectivityFlags(f, &o.Konnectivity)
	return o
}

// openLab starts a lab with one tunnel.
func openLab(o lab.TunnelOptions) (subject.Place, lab.Versions, error) {
	versions, err := o.Konnectivity.Versions()
	if err == nil {
		_, err = oneOf("--mode", []string{o.Mode}, lab.Modes)
	}
	if err != nil {
		return subject.Place{}, versions, err
	}
	l, tunnel, err := lab.StartWithTunnel(lab.Options{}, o)
	if err != nil {
		return subject.Place{}, versions, err
	}
	return subject.At(l, tunnel), versions, nil
}

func labCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "lab", Short: "Keep the lab up, and print commands to try by hand", Args: cobra.NoArgs}
	tunnel := tunnelFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		place, versions, err := openLab(*tunnel)
		if err != nil {
			return err
		}
		defer place.Lab.Close()
		control, err := new(net.ListenConfig).Listen(cmd.Context(), "unix", place.Lab.Path(controlSocket))
		if err != nil {
			return err
		}
		defer context.AfterFunc(cmd.Context(), func() { _ = control.Close() })()
		if err := describeLab(os.Stdout, place, versions); err != nil {
			return err
		}
		for {
			conn, err := control.Accept()
			if err != nil {
				return nil // closed by the signal that ends the lab
			}
			answerRequest(cmd.Context(), conn, place)
		}
	}
	return cmd
}

func describeLab(w io.Writer, place subject.Place, versions lab.Versions) error {
	kegress, err := subject.Kegress("")
	if err != nil {
		kegress, _ = subject.Kegress("kegress")
	}
	e, err := kegress.Commands[0].Fill(place, subject.Settings{})
	if err != nil {
		return err
	}
	values := place.Values(subject.Settings{})
	fmt.Fprintf(w, "The lab is up, with %s. Ctrl-C ends it.\n\nStart kegress against it:\n\n  %s\n\n", versions, shellLine(slices.Concat([]string{"env"}, e.Env, e.Argv)))
	fmt.Fprintf(w, `Each origin says which way it was reached:

  curl --noproxy '' -x %[1]s --cacert %[2]s https://idp.%[3]s/
  curl --noproxy '' -x %[1]s --cacert %[2]s https://idp.%[4]s/
  curl --noproxy '' -x socks5h://%[1]s http://idp.%[5]s/
  curl --noproxy '' -x socks5h://%[1]s -u cn=me:secret ldap://dc1.%[6]s/

To check any proxy that runs against this lab:

  %[7]s conformance --lab %[8]s --proxy %[1]s

Set another proxy up with these values:

`, e.Address, values["{proxy_ca}"], lab.ClusterZone, lab.PublicZone, lab.CorpZone, lab.SharedZone, os.Args[0], place.Lab.Dir)
	for _, p := range subject.Placeholders {
		if value := values[p.Name]; value != "" && value != "false" {
			fmt.Fprintf(w, "  %-20s %s\n", p.Name, value)
		}
	}
	return nil
}

func answerRequest(ctx context.Context, conn net.Conn, place subject.Place) {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(10 * time.Minute))
	var request labRequest
	var answer labAnswer
	var cases []conformance.Case
	err := json.NewDecoder(io.LimitReader(conn, 1<<20)).Decode(&request)
	if err == nil {
		cases, err = request.Filter.cases()
	}
	if err == nil {
		runner := conformance.Runner{Subject: subject.Subject{Name: request.Name, Address: request.Proxy, Fronts: request.Fronts}, Mode: place.Mode, Place: place}
		answer.Run, err = runner.Run(ctx, cases)
	}
	if err != nil {
		answer.Error = err.Error()
	}
	_ = json.NewEncoder(conn).Encode(answer) // only the asker's leaving can fail it
}

func askLab(ctx context.Context, dir string, request labRequest) (conformance.Run, error) {
	var answer labAnswer
	if t, err := target.Parse(request.Proxy); dir == "" || err != nil || !t.Addr.IsLoopback() && t.Host != "localhost" {
		return answer.Run, errors.New("a running proxy needs both --lab, the lab's directory, and --proxy, a loopback host:port")
	}
	if err := process.Listening("tcp", request.Proxy)(); err != nil {
		return answer.Run, fmt.Errorf("no proxy at --proxy: %w", err)
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", filepath.Join(dir, controlSocket))
	if err != nil {
		return answer.Run, fmt.Errorf(`no "kegress-bench lab" at --lab: %w`, err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_ = conn.SetDeadline(time.Now().Add(10 * time.Minute))
	if err = json.NewEncoder(conn).Encode(request); err == nil {
		err = json.NewDecoder(conn).Decode(&answer)
	}
	if answer.Error != "" {
		err = errors.New(answer.Error)
	}
	return answer.Run, err
}

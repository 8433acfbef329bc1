package bench

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/subject"
)

// logins are an OAuth pod's four requests.
var logins = []struct {
	what     string
	front    client.Front
	protocol client.Protocol
	target   string
	want     lab.Way
}{
	{"a provider that only the data plane resolves", client.Connect, client.HTTPS, "keycloak." + lab.ClusterZone + ":443", lab.ViaTunnel},
	{"a provider behind the customer's proxy", client.Connect, client.HTTPS, "login." + lab.PublicZone + ":443", lab.ViaTunnelProxy},
	{"a provider listed in NO_PROXY", client.Forward, client.HTTP, "sso." + lab.CorpZone + ":80", lab.ViaTunnel},
	{"an LDAP server that NO_PROXY does not list", client.SOCKS5, client.LDAPS, "dc1." + lab.SharedZone + ":636", lab.ViaTunnel},
}

func demoCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "demo", Short: "Send an OAuth pod's four requests through kegress and show their ways, then what the gateway adds", Args: cobra.NoArgs}
	path := cmd.Flags().String("kegress", "", "`path` of kegress; by default the one beside this binary or on PATH")
	tunnel := tunnelFlags(cmd.Flags())
	cmd.RunE = func(*cobra.Command, []string) error {
		kegress, err := subject.Kegress(*path)
		if err != nil {
			return err
		}
		place, versions, err := openLab(*tunnel)
		if err != nil {
			return err
		}
		defer place.Lab.Close()
		settings := subject.Settings{NoProxy: "." + lab.CorpZone + ",." + lab.ClusterZone}
		running, err := kegress.Start(place, settings)
		if err != nil {
			return err
		}
		defer running.Stop()
		fmt.Printf("kegress serve, beside %s in %s mode\n  customer's proxy %s, NO_PROXY %s\n",
			versions, place.Mode, place.Values(settings)["{https_proxy}"], settings.NoProxy)
		if err := showLogins(place.Lab, running); err != nil {
			return err
		}
		return showRestarts(kegress, place)
	}
	return cmd
}

func showLogins(l *lab.Lab, running *subject.Running) (result error) {
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, login := range logins {
		host, port, _ := net.SplitHostPort(login.target)
		fmt.Fprintf(w, "\n%s://%s by %s: %s\n", login.protocol, host, login.front, login.what)
		visit := client.Visit{Protocol: login.protocol, Target: login.target, Token: host, Roots: l.OriginCA.Pool}
		err := visit.Through(login.front, running.Endpoints[login.front].Address)
		arrival, _ := l.Journal.Await(lab.Arrival, host, time.Second)
		saw := func(kind lab.Kind, text, yes, no string) {
			if len(l.Journal.Find(kind, text)) == 0 {
				yes = no
			}
			fmt.Fprintf(w, "  %s\t%s\n", kind, yes)
		}
		saw(lab.DNSQuery, host, "was asked for "+host, "was not asked for it")
		saw(lab.AgentDial, lab.AddressOf(host)+":"+port, "went to "+lab.AddressOf(host)+":"+port, "did not go to the origin")
		saw(lab.Proxied, host, "was asked for "+login.target, "saw nothing")
		fmt.Fprintf(w, "  %s\twas reached by %s\n", lab.Arrival, cmp.Or(arrival.Way, "nothing"))
		if err != nil || arrival.Way != login.want {
			fmt.Fprintf(w, "  WRONG\twanted %s; error: %v\n", login.want, err)
			result = exitCode(1)
		}
	}
	return cmp.Or(w.Flush(), result)
}

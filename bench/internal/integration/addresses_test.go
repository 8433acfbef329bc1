package integration

import (
	"fmt"
	"slices"
	"testing"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/subject"
)

func TestALateAddressOfManyIsReached(t *testing.T) {
	t.Parallel()
	atOnce(t, generations, func(t *testing.T, version string) {
		labtest.EachMode(t, func(t *testing.T, mode string) {
			l, server := labtest.Start(t, serverOf(t, version, mode))
			s := startSidecar(t, subject.At(l, server), "serve --deny-networks=127.77.251.0/24", subject.Settings{})
			var denied []string
			for i := range 8 {
				denied = append(denied, fmt.Sprint("127.77.251.", i+1))
			}
			l.DNS.Set("nine.corp.test", lab.Record{Addrs: append(denied, somewhere), TTL: 30})
			l.DNS.Set("thirty.corp.test", lab.Record{Addrs: append(slices.Repeat([]string{lab.RefusingAddress}, 28), somewhere, somewhere), TTL: 30})
			for _, target := range []string{"nine.corp.test:636", "thirty.corp.test:636"} {
				s.goes(lab.ViaTunnel, client.SOCKS5, client.LDAPS, target)
				s.logs(`"target":"`+target+`"`, `"address":"`+somewhere+`:636"`)
			}
		})
	})
}

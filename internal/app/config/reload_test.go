package config

import (
	"reflect"
	"testing"

	"github.com/spf13/pflag"

	"github.com/kegress/kegress/internal/base/reload"
)

// The marks go into the flag reference, /config and the warning about a restart. The tags decide what happens.
func TestAFlagIsMarkedIfItsSettingReloads(t *testing.T) {
	before, _ := New(Serve).Proxy()
	checked := map[bool]int{}
	New(Serve).Flags().VisitAll(func(f *pflag.Flag) {
		for _, value := range []string{"true", "false", "7", "7s", "192.0.2.1", "a.test=deny", "VersionTLS13"} {
			o := New(Serve)
			if o.Flags().Set(f.Name, value) != nil {
				continue
			}
			after, err := o.Proxy()
			if err != nil || reflect.DeepEqual(before, after) {
				continue // a value of another kind, or a flag that is not the Dialer's
			}
			want := before
			if checked[Reloads(f)]++; Reloads(f) {
				want = after
			}
			if adopted, _ := reload.Adopt(before, after); !reflect.DeepEqual(adopted, want) {
				t.Errorf("--%s=%s: marked as reloading: %t, but proxy.Config says otherwise", f.Name, value, Reloads(f))
			}
			return
		}
	})
	if checked[true] < 20 || checked[false] < 15 {
		t.Errorf("only %d flags that reload were checked, and %d others", checked[true], checked[false])
	}
}

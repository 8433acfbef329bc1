package reload

import (
	"reflect"
	"strings"
	"testing"
)

type settings struct {
	Rules []string `reload:"true"`
	Inner struct {
		Key  struct{ File string } `reload:"true"`
		Port int
	}
	Servers []string
	Shared  *int
	Lookup  func()
}

func TestAdopt(t *testing.T) {
	inForce := settings{Rules: []string{"old"}, Shared: new(1)}
	inForce.Inner.Port, inForce.Inner.Key.File = 1, "old"
	for _, c := range []struct {
		change  func(*settings)
		ignored string
	}{
		{func(s *settings) { s.Rules, s.Inner.Key.File = nil, "new" }, ""},
		{func(s *settings) { s.Inner.Port, s.Servers, s.Shared = 0, []string{}, nil }, ""},
		{func(s *settings) { s.Inner.Port, s.Servers = 2, []string{"a"} }, "Inner.Port Servers"},
		{func(s *settings) { s.Shared, s.Lookup = new(1), func() {} }, "Shared Lookup"},
	} {
		next, want := inForce, inForce
		c.change(&next)
		want.Rules, want.Inner.Key = next.Rules, next.Inner.Key
		if got, ignored := Adopt(inForce, next); !reflect.DeepEqual(got, want) || strings.Join(ignored, " ") != c.ignored {
			t.Errorf("%+v gave %+v, and ignored %q", next, got, ignored)
		}
	}
}

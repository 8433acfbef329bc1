package proxy

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/kegress/kegress/internal/core/dialer"
	"github.com/kegress/kegress/internal/core/record"
)

// An alias has the package and the name of the type that it stands for.
func TestNoSettingIsAnAlias(t *testing.T) {
	for name, declared := range map[string]reflect.Type{
		"Config":       reflect.TypeFor[Config](),
		"Konnectivity": reflect.TypeFor[Konnectivity](),
		"DNS":          reflect.TypeFor[DNS](),
		"Routing":      reflect.TypeFor[Routing](),
		"Rule":         reflect.TypeFor[Rule](),
		"Upstream":     reflect.TypeFor[Upstream](),
		"PEM":          reflect.TypeFor[PEM](),
		"TLSProfile":   reflect.TypeFor[TLSProfile](),
		"Connection":   reflect.TypeFor[Connection](),
	} {
		if declared.PkgPath() != module+"proxy" || declared.Name() != name {
			t.Errorf("%s is an alias of %s", name, declared)
		}
	}
}

func isOurStruct(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && strings.HasPrefix(t.PkgPath(), module)
}

// fieldsOf lists the path and the tag of each field, at any depth.
func fieldsOf(t reflect.Type, path string) (fields []string) {
	if t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	if !isOurStruct(t) {
		return nil
	}
	for field := range t.Fields() {
		fields = append(fields, fmt.Sprint(path, field.Name, " ", field.Tag))
		fields = append(fields, fieldsOf(field.Type, path+field.Name+".")...)
	}
	return fields
}

// The tags count too: the sidecar reloads by the public ones, and the Dialer by the core's.
func TestBothSidesHaveTheSameFields(t *testing.T) {
	requireIn := func(has, other reflect.Type) {
		for _, field := range fieldsOf(other, "") {
			if !slices.Contains(fieldsOf(has, ""), field) {
				t.Errorf("%s has %s, and %s does not", other, field, has)
			}
		}
	}
	for public, core := range map[reflect.Type]reflect.Type{
		reflect.TypeFor[Config]():     reflect.TypeFor[dialer.Config](),
		reflect.TypeFor[Connection](): reflect.TypeFor[record.Snapshot](),
	} {
		requireIn(public, core)
		requireIn(core, public)
	}
}

// leaves returns the values in v that are not structs of ours, or lists of those, by path.
func leaves(v reflect.Value, path string) map[string]reflect.Value {
	found := map[string]reflect.Value{}
	switch {
	case isOurStruct(v.Type()):
		for field, value := range v.Fields() {
			maps.Copy(found, leaves(value, path+"."+field.Name))
		}
	case v.Kind() == reflect.Slice && isOurStruct(v.Type().Elem()):
		for i := range v.Len() {
			maps.Copy(found, leaves(v.Index(i), fmt.Sprint(path, ".", i)))
		}
	default:
		found[path] = v
	}
	return found
}

// fill gives v a value other than zero. A list is left empty, which differs from nil in a Config.
func fill(t *testing.T, v reflect.Value) {
	switch v.Kind() {
	case reflect.Bool:
		v.SetBool(true)
	case reflect.String:
		v.SetString("set")
	case reflect.Int, reflect.Int64:
		v.SetInt(7)
	case reflect.Uint16:
		v.SetUint(7)
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 0, 0))
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
	case reflect.Func:
		v.Set(reflect.MakeFunc(v.Type(), nil))
	case reflect.Interface:
		v.Set(reflect.ValueOf(prometheus.NewRegistry()))
	default:
		t.Fatalf("no value for a %s", v.Type())
	}
}

// One field is set at a time, so that two which are swapped show as well.
func TestEachFieldIsConverted(t *testing.T) {
	blank := func() *Config { return &Config{Routing: Routing{Rules: make([]Rule, 2)}} }
	for path := range leaves(reflect.ValueOf(*blank()), "Config") {
		config := blank()
		given := leaves(reflect.ValueOf(config).Elem(), "Config")[path]
		fill(t, given)
		var arrived []string
		for to, value := range leaves(reflect.ValueOf(config.core()), "Config") {
			if !value.IsZero() {
				arrived = append(arrived, to)
			}
			if to == path && value.Kind() != reflect.Func && !reflect.DeepEqual(value.Interface(), given.Interface()) {
				t.Errorf("%s was %v, and became %v", path, given, value)
			}
		}
		if !slices.Equal(arrived, []string{path}) {
			t.Errorf("%s arrives at %q", path, arrived)
		}
	}
}

func TestDefaultsAreTheCores(t *testing.T) {
	got, want := Defaults().core(), dialer.Defaults()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
}

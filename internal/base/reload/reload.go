// Package reload applies new settings to those in force. A field tagged
// `reload:"true"` takes its new value, and every other keeps the old one.
package reload

import "reflect"

// Adopt returns inForce with the tagged fields of next. ignored names the other
// fields that next sets to something else, as "Outer.Inner". T is a struct whose
// fields are all exported, as are those of the untagged structs in it.
func Adopt[T any](inForce, next T) (adopted T, ignored []string) {
	ignored = adopt(reflect.ValueOf(&inForce).Elem(), reflect.ValueOf(next), "")
	return inForce, ignored
}

func adopt(inForce, next reflect.Value, prefix string) (ignored []string) {
	for field, old := range inForce.Fields() {
		switch given := next.FieldByIndex(field.Index); {
		case field.Tag.Get("reload") == "true":
			old.Set(given)
		case given.Kind() == reflect.Struct:
			ignored = append(ignored, adopt(old, given, prefix+field.Name+".")...)
		case !given.IsZero() && differs(old, given):
			ignored = append(ignored, prefix+field.Name)
		}
	}
	return ignored
}

func differs(old, given reflect.Value) bool {
	switch given.Kind() {
	case reflect.Func, reflect.Interface: // two that do the same need not be equal
		return old.IsNil()
	case reflect.Slice, reflect.Map:
		return old.Len()+given.Len() > 0 && !reflect.DeepEqual(old.Interface(), given.Interface())
	}
	return !old.Equal(given)
}

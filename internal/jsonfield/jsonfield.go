// Package jsonfield compares and reverts the fields that one writer set in a JSON object that others write too.
package jsonfield

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
)

// Covers reports whether have holds all of want. A server's defaults may come on top, inside lists too.
func Covers(have, want any) bool {
	switch want := want.(type) {
	case nil:
		return true
	case map[string]any:
		fields, _ := have.(map[string]any)
		for name, value := range want {
			if !Covers(fields[name], value) {
				return false
			}
		}
		return true
	case []any:
		items, _ := have.([]any)
		return slices.EqualFunc(items, want, Covers)
	default:
		return have == want || have == nil && reflect.ValueOf(want).IsZero()
	}
}

// Revert takes back, in the object as it is now, the change from old to written. Nil is an object that does not exist.
// A field goes back only while it holds what was written; whole is false when someone else has changed one since.
func Revert(old, written, now []byte) (reverted []byte, whole bool, err error) {
	var values [3]any
	for i, content := range [][]byte{old, written, now} {
		if content != nil {
			if err := json.Unmarshal(content, &values[i]); err != nil {
				return nil, false, err
			}
		}
	}
	var result any
	if old == nil || written == nil || now == nil {
		result, whole = revertValue(values[0], values[1], values[2])
	} else {
		result, whole = revertFields(values[0], values[1], values[2])
	}
	switch {
	case reflect.DeepEqual(result, values[2]):
		return now, whole, nil
	case result == nil:
		return nil, whole, nil
	}
	reverted, err = json.Marshal(result)
	return reverted, whole, err
}

// revertValue takes a value as one piece.
func revertValue(old, written, now any) (result any, whole bool) {
	holds := func(value any) bool { return Covers(now, value) && (value != nil || now == nil) }
	if holds(written) && (now != nil || written == nil || reflect.ValueOf(written).IsZero()) {
		return old, true
	}
	return now, holds(old) // the write may never have arrived
}

func revertFields(old, written, now any) (result any, whole bool) {
	if reflect.DeepEqual(old, written) {
		return now, true
	}
	var objects [3]map[string]any
	for i, value := range []any{old, written, now} {
		object, isObject := value.(map[string]any)
		if objects[i] = object; value != nil && !isObject {
			return revertValue(old, written, now)
		}
	}
	fields, ours := map[string]any{}, map[string]any{}
	maps.Copy(fields, objects[2])
	maps.Copy(ours, objects[0])
	maps.Copy(ours, objects[1])
	whole = true
	for name := range ours {
		value, reverted := revertFields(objects[0][name], objects[1][name], fields[name])
		if fields[name], whole = value, whole && reverted; value == nil {
			delete(fields, name)
		}
	}
	if len(fields) == 0 && old == nil {
		return nil, whole
	}
	return fields, whole
}

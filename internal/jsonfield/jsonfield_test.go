package jsonfield

import (
	"encoding/json"
	"maps"
	"math/rand/v2"
	"testing"
)

func TestRevert(t *testing.T) {
	for name, c := range map[string]struct {
		old, written, now, want string
		whole                   bool
	}{
		"others' fields stay": {`{"spec":{}}`, `{"notes":{"ours":"1"},"spec":{}}`, `{"notes":{"ours":"1","theirs":"1"},"spec":{"unschedulable":true}}`,
			`{"notes":{"theirs":"1"},"spec":{"unschedulable":true}}`, true},
		"a field changed since":    {`{"a":1,"b":1}`, `{"a":2,"b":2}`, `{"a":3,"b":2}`, `{"a":3,"b":1}`, false},
		"a list changed since":     {`{}`, `{"taints":["ours"]}`, `{"taints":["ours","theirs"]}`, `{"taints":["ours","theirs"]}`, false},
		"defaults inside a list":   {`{"c":[{"image":"1"}]}`, `{"c":[{"image":"2"}]}`, `{"c":[{"image":"2","pull":"Always"}]}`, `{"c":[{"image":"1"}]}`, true},
		"a zero that is not kept":  {`{"a":true}`, `{"a":false}`, `{}`, `{"a":true}`, true},
		"a removed field":          {`{"a":1}`, `{}`, `{}`, `{"a":1}`, true},
		"removed, and set since":   {`{"a":1}`, `{}`, `{"a":2}`, `{"a":2}`, false},
		"a write that never came":  {`{"a":1}`, `{"a":2}`, `{"a":1}`, `{"a":1}`, true},
		"created":                  {``, `{"a":1}`, `{"a":1,"uid":"x"}`, ``, true},
		"created and edited since": {``, `{"a":1}`, `{"a":2}`, `{"a":2}`, false},
		"deleted":                  {`{"a":1}`, ``, ``, `{"a":1}`, true},
		"deleted and made since":   {`{"a":1}`, ``, `{"a":2}`, `{"a":2}`, false},
		"deleted by someone since": {`{"a":1}`, `{"a":2}`, ``, ``, false},
	} {
		object := func(text string) []byte { return append([]byte(nil), text...) }
		got, whole, err := Revert(object(c.old), object(c.written), object(c.now))
		if string(got) != c.want || whole != c.whole || err != nil {
			t.Errorf("%s: got %s, %t, %v; want %s, %t", name, got, whole, err, c.want, c.whole)
		}
	}
}

func TestRevertLeavesExactlyWhatOthersWrote(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	edit := func(value string, objects ...map[string]string) {
		for _, name := range []string{"a", "b", "c", "d"} {
			if random.IntN(3) == 0 {
				for _, object := range objects {
					object[name] = value
				}
			}
		}
	}
	encode := func(labels map[string]string) []byte {
		content, _ := json.Marshal(map[string]map[string]string{"labels": labels})
		return content
	}
	for range 500 {
		old := map[string]string{}
		edit("old", old)
		written := maps.Clone(old)
		edit("ours", written)
		now, want := maps.Clone(written), maps.Clone(old)
		edit("theirs", now, want)
		if got, _, err := Revert(encode(old), encode(written), encode(now)); err != nil || string(got) != string(encode(want)) {
			t.Fatalf("%v, written as %v and now %v, became %s (%v)", old, written, now, got, err)
		}
	}
}

package cli

import "testing"

func TestFiltersCompareNumbersWrittenEitherWay(t *testing.T) {
	object := map[string]any{"certificates": []map[string]any{{"name": "a", "residualTime": 5}, {"name": "b", "residualTime": 31536000}}}
	for _, spec := range []string{
		"jsonpath={.certificates[?(@.residualTime<86400.0)].name}",
		"jsonpath={.certificates[?(@.residualTime<86400)].name}",
		"go-template={{range .certificates}}{{if lt .residualTime 86400.0}}{{.name}}{{end}}{{end}}",
		"go-template={{range .certificates}}{{if lt .residualTime 86400}}{{.name}}{{end}}{{end}}",
	} {
		format := outputFormat{spec: spec}
		if err := format.prepare(); err != nil {
			t.Fatal(err)
		}
		if got, err := format.encode(object); err != nil || string(got) != "a" {
			t.Errorf("%s: got %q, %v", spec, got, err)
		}
	}
}

package cli

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"
	"text/tabwriter"
	"text/template"

	"github.com/spf13/cobra"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/util/jsonpath"
	"sigs.k8s.io/yaml"

	"slipway/internal/finding"
	"slipway/internal/userfile"
)

const (
	// outputAPIVersion is the apiVersion of the objects that kubeadm prints with -o.
	outputAPIVersion = "output.kubeadm.k8s.io/v1alpha3"
	outputFormats    = "text, json, yaml, go-template=TEMPLATE, go-template-file=FILE, template=TEMPLATE, templatefile=FILE, " +
		"jsonpath=EXPRESSION, jsonpath-as-json=EXPRESSION, jsonpath-file=FILE"
)

// outputFormat is kubeadm's -o flag and its companions.
type outputFormat struct {
	spec             string
	allowMissingKeys bool
	// encode is nil for text.
	encode func(object any) ([]byte, error)
}

// addOutputFlags adds the flags, and a PreRunE that refuses a bad format before the command does any work.
func addOutputFlags(cmd *cobra.Command) *outputFormat {
	f := &outputFormat{}
	flags := cmd.Flags()
	flags.StringVarP(&f.spec, "output", "o", "text", "How to print the result: "+outputFormats)
	flags.BoolVar(&f.allowMissingKeys, "allow-missing-template-keys", true, "Let a template or JSONPath name a key that the result lacks")
	flags.Bool("show-managed-fields", false, "Keep managedFields in JSON and YAML; this command's result never has any")
	cmd.PreRunE = func(*cobra.Command, []string) error { return f.prepare() }
	return f
}

// text reports that the command is to print for a reader, in a layout of its own.
func (f *outputFormat) text() bool { return f.encode == nil }

func (f *outputFormat) prepare() error {
	name, source, _ := strings.Cut(f.spec, "=")
	var compile func(string) error
	switch name = strings.ToLower(name); name {
	case "text", "":
		return nil
	case "json":
		f.encode = func(object any) ([]byte, error) {
			data, err := json.MarshalIndent(object, "", "    ")
			return append(data, '\n'), err
		}
		return nil
	case "yaml":
		separator := ""
		f.encode = func(object any) ([]byte, error) {
			data, err := yaml.Marshal(object)
			data, separator = append([]byte(separator), data...), "---\n"
			return data, err
		}
		return nil
	case "go-template", "go-template-file", "template", "templatefile":
		compile = f.compileTemplate
	case "jsonpath", "jsonpath-file", "jsonpath-as-json":
		compile = func(source string) error { return f.compileJSONPath(source, name == "jsonpath-as-json") }
	default:
		return finding.Errorf("", "there is no output format %q", name).Next("use one of %s", outputFormats)
	}
	if source == "" {
		return finding.Errorf("", "the output format %s needs a value", name).Next("write it after an equals sign, as in -o jsonpath='{.kind}'")
	}
	if strings.HasSuffix(name, "file") {
		data, err := userfile.Read(source)
		if err != nil {
			return finding.Errorf("", "cannot read the file of -o %s", name).Quoting(err.Error()).Next("check the path and its permissions")
		}
		source = string(data)
	}
	if err := compile(source); err != nil {
		return finding.Errorf("", "the value of -o %s does not parse", name).Quoting(err.Error()).Next("correct it; -o json shows the keys")
	}
	return nil
}

func (f *outputFormat) compileTemplate(source string) error {
	missing := "missingkey=error"
	if f.allowMissingKeys {
		missing = "missingkey=default"
	}
	parsed, err := template.New("output").Option(missing).Funcs(templateFuncs()).Parse(source)
	f.encode = overJSON(func(out *bytes.Buffer, values any) error { return parsed.Execute(out, values) })
	return err
}

func (f *outputFormat) compileJSONPath(source string, asJSON bool) error {
	compile := func() (*jsonpath.JSONPath, error) {
		path := jsonpath.New("output").AllowMissingKeys(f.allowMissingKeys)
		path.EnableJSONOutput(asJSON)
		return path, path.Parse(source)
	}
	// An expression with a range is used up by one run, so each object gets its own.
	f.encode = overJSON(func(out *bytes.Buffer, values any) error {
		path, err := compile()
		if err != nil {
			return err
		}
		return path.Execute(out, values)
	})
	_, err := compile()
	return err
}

// overJSON runs a template on an object's JSON form. kubeadm's callers compare numbers with fractions,
// as in 86400.0, since they are floats there; a comparison with a whole number fails on those and gets integers.
func overJSON(execute func(*bytes.Buffer, any) error) func(any) ([]byte, error) {
	return func(object any) ([]byte, error) {
		data, err := json.Marshal(object)
		if err != nil {
			return nil, err
		}
		run := func(unmarshal func([]byte, any) error) ([]byte, error) {
			var values any
			if err := unmarshal(data, &values); err != nil {
				return nil, err
			}
			var out bytes.Buffer
			err := execute(&out, values)
			return out.Bytes(), err
		}
		if out, err := run(json.Unmarshal); err == nil {
			return out, nil
		}
		return run(kjson.Unmarshal)
	}
}

// templateFuncs are the two functions that kubectl's templates add to Go's.
func templateFuncs() template.FuncMap {
	return template.FuncMap{
		"base64decode": func(text string) (string, error) {
			decoded, err := base64.StdEncoding.DecodeString(text)
			return string(decoded), err
		},
		"exists": func(value any, path ...any) bool {
			for _, step := range path {
				object, _ := value.(map[string]any)
				list, _ := value.([]any)
				if index, ok := step.(int); ok && index >= 0 && index < len(list) {
					value = list[index]
				} else {
					value = object[fmt.Sprint(step)]
				}
			}
			return value != nil
		},
	}
}

// printObject writes one object in a format other than text. It may be called for each object of a list.
func (a *app) printObject(f *outputFormat, object any) error {
	data, err := f.encode(object)
	if err != nil {
		return finding.Errorf("", "cannot print the result as -o asks").Quoting(err.Error()).Next("-o json shows the keys")
	}
	a.ui.Printf("%s", data)
	return nil
}

// alignColumns lays out rows whose cells have tabs between them.
func alignColumns(rows []string) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)
	_, _ = fmt.Fprintln(table, strings.Join(rows, "\n")) // a Builder never fails
	_ = table.Flush()
	return text.String()
}

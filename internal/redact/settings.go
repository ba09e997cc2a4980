package redact

import "slipway/internal/config"

// ReplaceSettings passes each value of a ClusterConfiguration or KubeletConfiguration that may be a secret through replace.
// It edits the document in place.
func ReplaceSettings(document map[string]any, replace func(value string) string) {
	New().replaceSettings("", document, replace)
}

func (r *Redactor) replaceSettings(field string, value any, replace func(string) string) any {
	switch value := value.(type) {
	case string:
		if field == "staticPodURLHeader" || field == "staticPodURL" && r.Scrub(value) != value {
			return replace(value)
		}
	case []any:
		for i, item := range value {
			value[i] = r.replaceSettings(field, item, replace)
		}
	case map[string]any:
		name, _ := value["name"].(string)
		if setting, _ := value["value"].(string); setting != "" && r.isSecretSetting(field, name, setting) {
			value["value"] = replace(setting)
		}
		for key, inner := range value {
			innerField := key
			if field == "staticPodURLHeader" {
				innerField = field
			}
			value[key] = r.replaceSettings(innerField, inner, replace)
		}
	}
	return value
}

// IsSecretFlag reports a component's flag whose value may be a secret.
func IsSecretFlag(flag config.Arg) bool {
	return flag.Value != "" && New().isSecretSetting("extraArgs", flag.Name, flag.Value)
}

// isSecretSetting judges an item of a list of flags or of variables.
func (r *Redactor) isSecretSetting(list, name, value string) bool {
	switch {
	case r.Scrub(value) != value:
		return true
	case list == "extraEnvs":
		return !harmlessVariable.MatchString(name)
	}
	return secretFlag("--"+name) && !harmless.MatchString(value)
}

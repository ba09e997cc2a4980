package serverfile

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"k8s.io/apiserver/pkg/admission/plugin/resourcequota/apis/resourcequota"
	quotavalidation "k8s.io/apiserver/pkg/admission/plugin/resourcequota/apis/resourcequota/validation"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/config/apis/webhookadmission"
	"k8s.io/apiserver/pkg/apis/apiserver"
	podsecurity "k8s.io/pod-security-admission/admission/api"
	podsecurityvalidation "k8s.io/pod-security-admission/admission/api/validation"

	"slipway/internal/config"
)

// pluginJudges has the plugins that run by default and take settings. The others' formats are in k8s.io/kubernetes.
var pluginJudges = map[string]func(*judge, []byte) error{
	"PodSecurity":                (*judge).podSecurity,
	"ResourceQuota":              (*judge).resourceQuota,
	"ValidatingAdmissionWebhook": (*judge).webhook,
	"MutatingAdmissionWebhook":   (*judge).webhook,
}

func (j *judge) admission(file string, content []byte) error {
	settings, err := decode[*apiserver.AdmissionConfiguration](j, content, j.Release.ServerFilesStrict())
	if err != nil && isLonePlugin(config.ParseDocument(content)) {
		return nil
	} else if err != nil {
		return err
	}
	var seen []string
	for i, plugin := range settings.Plugins {
		switch {
		case plugin.Name == "":
			j.passedOver = append(j.passedOver, fmt.Sprintf("plugins[%d] has no name", i))
		case slices.Contains(seen, plugin.Name):
			j.passedOver = append(j.passedOver, fmt.Sprintf("plugins[%d] is a second entry for %s", i, plugin.Name))
		case j.runs(plugin.Name):
			if err := j.plugin(path.Dir(file), plugin); err != nil {
				return fmt.Errorf("the plugin %s: %w", plugin.Name, err)
			}
		}
		seen = append(seen, plugin.Name)
	}
	return nil
}

// isLonePlugin reports the settings of one of the two plugins that may still have the whole file to themselves.
func isLonePlugin(document config.Document) bool {
	_, images := document.Get("imagePolicy")
	_, selectors := document.Get("podNodeSelectorPluginConfig")
	return document.String("kind") != "AdmissionConfiguration" && (images || selectors)
}

// runs reports a plugin that is on. The server reads no other's settings.
func (j *judge) runs(plugin string) bool {
	lists := func(flag string) bool {
		return slices.Contains(strings.Split(strings.Join(j.values(flag), ","), ","), plugin)
	}
	return lists("enable-admission-plugins") || pluginJudges[plugin] != nil && !lists("disable-admission-plugins")
}

func (j *judge) plugin(dir string, plugin apiserver.AdmissionPluginConfiguration) error {
	settings := pluginJudges[plugin.Name]
	if settings == nil {
		settings = func(*judge, []byte) error { return nil }
	}
	switch {
	case plugin.Configuration != nil:
		return settings(j, plugin.Configuration.Raw)
	case plugin.Path == "":
		return nil
	}
	file := plugin.Path
	if !path.IsAbs(file) {
		file = path.Join(dir, file)
	}
	content, err := j.Read(file)
	if errors.Is(err, ErrUnknown) {
		return nil
	} else if err != nil {
		return err
	}
	if err := settings(j, content); err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	return nil
}

func (j *judge) podSecurity(content []byte) error {
	if len(content) == 0 { // the plugin then takes its defaults
		return nil
	}
	settings, err := decode[*podsecurity.PodSecurityConfiguration](j, content, true)
	if err != nil {
		return err
	}
	return podsecurityvalidation.ValidatePodSecurityConfiguration(settings).ToAggregate()
}

func (j *judge) resourceQuota(content []byte) error {
	settings, err := decode[*resourcequota.Configuration](j, content, j.Release.ServerFilesStrict())
	if err != nil {
		return err
	}
	return quotavalidation.ValidateConfiguration(settings).ToAggregate()
}

func (j *judge) webhook(content []byte) error {
	settings, err := decode[*webhookadmission.WebhookAdmission](j, content, false)
	if err != nil || settings.KubeConfigFile == "" {
		return err
	}
	return j.kubeconfig(settings.KubeConfigFile)
}

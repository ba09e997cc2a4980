package inplace

import (
	"maps"
	"slices"

	"slipway/internal/config"
	"slipway/internal/kubeletsetup"
	"slipway/internal/node/kubelet"
	"slipway/internal/plan"
	"slipway/internal/render"
)

func editFlags(v plan.View, spec *config.Spec, before []changedFlag, edited contents) (after []changedFlag, err error) {
	disk := kubeletsetup.Through(func(file string) ([]byte, error) {
		if content, isEdited := edited[file]; isEdited {
			return content, nil
		}
		return v.ReadFile(file)
	})
	asked := kubelet.ValuesByName(kubelet.AskedFlags(spec))
	names := slices.Collect(maps.Keys(asked))
	for _, entry := range before {
		names = append(names, entry.Name)
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		service := kubeletsetup.ReadService(disk)
		actual := kubelet.ValuesByName(service.Args())[name]
		entry := changedFlag{Name: name, Was: actual, Set: asked[name]}
		at := slices.IndexFunc(before, func(other changedFlag) bool { return other.Name == name })
		if at >= 0 && slices.Equal(actual, before[at].Set) {
			entry.Was = before[at].Was
		}
		next := entry.Set
		if next == nil {
			next = entry.Was
		} else if !slices.Equal(entry.Was, entry.Set) {
			after = append(after, entry)
		}
		if slices.Equal(actual, next) {
			continue
		}
		if err := setFlag(disk, service, name, next, edited); err != nil {
			return nil, err
		}
	}
	return after, nil
}

// setFlag gives a flag these values in the variable that has it, and takes it out of any other.
func setFlag(disk kubeletsetup.Disk, service kubeletsetup.Service, name string, values []string, edited contents) error {
	home, err := homeOf(service, name)
	if err != nil {
		return err
	}
	isNamed := func(arg config.Arg) bool { return kubeletsetup.FlagName(arg.Name) == name }
	for _, variable := range service.Variables {
		args := render.ParseArgs(render.SplitWords(variable.Value))
		at := slices.IndexFunc(args, isNamed)
		if at < 0 && variable.Name != home {
			continue
		}
		if args = slices.DeleteFunc(args, isNamed); at < 0 {
			at = len(args)
		}
		for i := 0; variable.Name == home && i < len(values); i++ {
			args = slices.Insert(args, at+i, config.Arg{Name: name, Value: values[i]})
		}
		content, err := disk.Read(variable.File)
		if err != nil {
			return err
		}
		edited[variable.File] = render.WithFlagsVariable(content, variable.Name, args)
	}
	return nil
}

// homeOf names the variable that has a flag, or else the one with the most flags. Only those of environment files can be written.
func homeOf(service kubeletsetup.Service, name string) (string, error) {
	const byHand = "make the change there by hand, and take the flag out of kubeletExtraArgs"
	if !service.Understood {
		return "", refusal("the kubelet's service does not show where its flags come from, so it cannot be given --%s", name).
			At(service.CommandFile).Next(byHand)
	}
	var home string
	for _, flag := range service.Flags {
		if kubeletsetup.FlagName(flag.Name) != name {
			continue
		}
		if !slices.Contains(service.EnvironmentFiles, flag.File) {
			return "", refusal("the kubelet's --%s stands in its unit, which slipway does not write", name).At(flag.File).Next(byHand)
		}
		home = flag.Variable
	}
	if home != "" {
		return home, nil
	}
	most := -1
	for _, variable := range service.Variables {
		if count := len(render.SplitWords(variable.Value)); count > most && slices.Contains(service.EnvironmentFiles, variable.File) {
			home, most = variable.Name, count
		}
	}
	if home == "" {
		return "", refusal("the kubelet's service takes no flags from an environment file, so it cannot be given --%s", name).
			At(service.CommandFile).Next(byHand)
	}
	return home, nil
}

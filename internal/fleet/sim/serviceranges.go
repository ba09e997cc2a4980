package sim

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"path"
	"slices"
	"strings"
	"time"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/config"
	"slipway/internal/kube"
	"slipway/internal/ranges"
	"slipway/internal/servicecidr"
)

const (
	firstServices, widerServices, narrowerServices = "10.96.0.0/20", "10.96.0.0/16", "10.96.0.0/24"
	furtherServices                                = "10.112.0.0/24"
	// lateService is in the first range, and not in the narrower one.
	lateService = "10.96.9.9"

	serviceCIDRFinalizer = "networking.k8s.io/service-cidr-finalizer"
	// serviceCIDRGrace is how long the controller manager keeps one that was deleted.
	serviceCIDRGrace = 10 * time.Second
)

// serviceCIDRs are never changed in place, since datasets share them.
type serviceCIDRs []networkingv1.ServiceCIDR

func (all serviceCIDRs) index(name string) int {
	return slices.IndexFunc(all, func(cidr networkingv1.ServiceCIDR) bool { return cidr.Name == name })
}

// adding plays the controller manager too, which marks a new one at once.
func (all serviceCIDRs) adding(cidr networkingv1.ServiceCIDR) serviceCIDRs {
	cidr.Finalizers = []string{serviceCIDRFinalizer}
	cidr.Status.Conditions = []metav1.Condition{{Type: networkingv1.ServiceCIDRConditionReady, Status: metav1.ConditionTrue}}
	return append(slices.Clone(all), cidr)
}

func (all serviceCIDRs) addingDefault(flag string) serviceCIDRs {
	cidr := networkingv1.ServiceCIDR{ObjectMeta: metav1.ObjectMeta{Name: servicecidr.DefaultName}}
	cidr.Spec.CIDRs = strings.Split(flag, ",")
	return all.adding(cidr)
}

// open are the ranges in which a Service can get an address.
func (all serviceCIDRs) open() (open ranges.List) {
	for _, cidr := range all {
		if cidr.DeletionTimestamp == nil {
			open = append(open, ranges.ListOf(cidr.Spec.CIDRs...)...)
		}
	}
	return open
}

// foundedServiceCIDRs are those that init leaves.
func foundedServiceCIDRs(stored config.Stored) serviceCIDRs {
	spec := specOf(stored)
	all := serviceCIDRs{}.addingDefault(spec.Cluster.Networking.ServiceSubnet)
	for _, object := range must(servicecidr.Initial(spec)) {
		all = all.adding(*object.(*networkingv1.ServiceCIDR))
	}
	return all
}

// runServiceCIDRController lets deleted objects go, and has the default one made anew: by a server with an old flag, if there is one.
func (w *world) runServiceCIDRController(server *machine) {
	d := server.view()
	next := slices.Clone(d.serviceCIDRs)
	for i, cidr := range next {
		needed := d.serviceAt.IsValid() && ranges.ListOf(cidr.Spec.CIDRs...).Serves(d.serviceAt) && !next.open().Serves(d.serviceAt)
		if cidr.DeletionTimestamp != nil && time.Since(cidr.DeletionTimestamp.Time) >= serviceCIDRGrace && !needed {
			next[i].Finalizers = without(cidr.Finalizers, func(name string) bool { return name == serviceCIDRFinalizer })
		}
	}
	next = slices.DeleteFunc(next, func(cidr networkingv1.ServiceCIDR) bool { return len(cidr.Finalizers) == 0 })
	if next.index(servicecidr.DefaultName) < 0 {
		flag := server.flags.serviceSubnet
		for _, m := range w.machines {
			if m.serves() && m.flags.serviceSubnet != read(d.stored).flags.serviceSubnet {
				flag = m.flags.serviceSubnet
			}
		}
		next = next.addingDefault(flag)
	}
	if encode(next) != encode(d.serviceCIDRs) {
		w.write(server, func(d *dataset) { d.serviceCIDRs = next })
	}
}

// serveServiceRanges answers for ServiceCIDRs, and lists the Services. It gives the code 0 for any other request.
func (w *world) serveServiceRanges(server *machine, request *http.Request, body []byte) (code int, answer []byte) {
	at := kube.Path(request.URL.Path)
	if at == kube.Services {
		return http.StatusOK, []byte(encode(server.view().services()))
	}
	if !strings.HasPrefix(string(at), string(servicecidr.Collection)) {
		return 0, nil
	}
	if all := server.view().serviceCIDRs; len(all.open()) != len(all) || all.index(servicecidr.DefaultName) < 0 {
		w.runServiceCIDRController(server)
	}
	all := slices.Clone(server.view().serviceCIDRs)
	found := all.index(path.Base(string(at)))
	switch {
	case request.Method == http.MethodGet && at == servicecidr.Collection:
		return http.StatusOK, []byte(encode(networkingv1.ServiceCIDRList{Items: all}))
	case request.Method == http.MethodPost:
		var sent networkingv1.ServiceCIDR
		_ = json.Unmarshal(body, &sent) // slipway has encoded it
		if all.index(sent.Name) >= 0 {
			return http.StatusConflict, nil
		}
		all = all.adding(sent)
	case found < 0:
		return http.StatusNotFound, nil
	case request.Method == http.MethodGet:
		return http.StatusOK, []byte(encode(all[found]))
	case request.Method == http.MethodDelete:
		w.makeLateService(server)
		if all[found].DeletionTimestamp == nil {
			all[found].DeletionTimestamp = new(metav1.Now())
		}
	default:
		var patched networkingv1.ServiceCIDR
		_ = json.Unmarshal(must(jsonpatch.MergePatch([]byte(encode(all[found])), body)), &patched) // both were encoded from this type
		all[found] = patched
	}
	w.write(server, func(d *dataset) { d.serviceCIDRs = all })
	return http.StatusOK, []byte("{}")
}

// makeLateService gives a Service an address at the last moment at which its range is open.
func (w *world) makeLateService(server *machine) {
	if address := netip.MustParseAddr(lateService); w.serviceComes && server.view().serviceCIDRs.open().Serves(address) {
		w.serviceComes = false
		w.write(server, func(d *dataset) { d.serviceAt = address })
	}
}

func (d *dataset) services() (list corev1.ServiceList) {
	if d.serviceAt.IsValid() {
		late := corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "late"}}
		late.Spec.ClusterIPs = []string{d.serviceAt.String()}
		list.Items = append(list.Items, late)
	}
	return list
}

// findsRangesUnopened is the node's refusal of a new serviceSubnet that no open-services has gone before.
func (t *task) findsRangesUnopened(stored, wanted string) bool {
	if t.dryRun || stored == wanted {
		return false
	}
	if !t.m.serves() {
		return t.m.flags.serviceSubnet != wanted
	}
	open := t.m.view().serviceCIDRs.open()
	return slices.ContainsFunc(ranges.ListOf(wanted), func(prefix netip.Prefix) bool { return !slices.Contains(open, prefix) })
}

func keepServiceSubnet(r reading) bool {
	return r.applyFirst(func(f *file) { f.serviceSubnet = r.match[1] })
}

// judgeServiceFlag fails a run that gives an API server a range which a Service's address is not in.
func (t *task) judgeServiceFlag(flag string) {
	t.judgeServiceFamily(flag)
	if address := t.w.newest().data.serviceAt; address.IsValid() && !ranges.ListOf(flag).Serves(address) {
		t.w.fail("%s gets the Service range %s, and a Service has %s", t.m.name, flag, address)
	}
}

// serviceRangeDifference is "" if Services get addresses in the file's ranges, and in no others.
func (w *world) serviceRangeDifference(f file) string {
	all := w.newest().data.serviceCIDRs
	open, wanted := all.open().Strings(), ranges.ListOf(f.serviceSubnet, f.extraServices).Strings()
	slices.Sort(open)
	slices.Sort(wanted)
	at := all.index(servicecidr.DefaultName)
	if !slices.Equal(open, wanted) || at < 0 || all[at].DeletionTimestamp != nil {
		return fmt.Sprintf("Services get addresses in %s", open)
	}
	for _, cidr := range all {
		if cidr.DeletionTimestamp == nil && len(cidr.Annotations) > 0 {
			return "no Service in " + cidr.Name + " has been reached"
		}
	}
	for _, name := range f.controlPlanes() {
		if m := w.named(name); m.joined() && m.flags.serviceSubnet != f.serviceSubnet {
			return fmt.Sprintf("the API server of %s has the Service range %s", name, m.flags.serviceSubnet)
		}
	}
	return ""
}

func (f *file) widenServices() {
	f.serviceSubnet, f.extraServices = withFirstRange(f.serviceSubnet, widerServices), furtherServices
}

// narrowServices meets a Service that is being made.
func (o *operator) narrowServices() command {
	o.file.serviceSubnet, o.file.extraServices = withFirstRange(o.file.serviceSubnet, narrowerServices), ""
	o.w.serviceComes = true
	return command{verb: applyVerb}
}

func deleteLateService(r reading) bool {
	server := r.w.firstServer()
	if server == nil || !server.view().serviceAt.IsValid() {
		return false
	}
	r.w.write(server, func(d *dataset) { d.serviceAt = netip.Addr{} })
	return true
}

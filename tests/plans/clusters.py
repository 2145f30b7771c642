"""Taints, drains and manifests."""

from lab.cluster.pods import GPU

from plans.subject import Subject, maybe, other

NODES = {"node-0": "a", "node-1": "a", "node-2": "b"}
SELECTIONS = ({"label_selector": "pool=a"}, {"label_selector": "pool"}, {"names": ["node-0", "node-2"]})
EVERY_NODE = SELECTIONS[1]


class OnNodes(Subject):
    reaches = frozenset({"update", "remove", "refuse"})
    consents = ("when_busy",)

    def add_nodes(self):
        for name, pool in NODES.items():
            node = self.scene.cluster.kubelet.node(name, 8, "L40S")
            node["metadata"]["labels"]["pool"] = pool
            self.scene.cluster.create(node)
        return {"kubeconfig": str(self.scene.cluster.kubeconfig), "wait_timeout": 60}

    def selecting(self, options, selection):
        return {key: value for key, value in options.items() if key not in ("label_selector", "names")} | selection

    def guard(self, draw, options):
        return self.selecting(options, {"names": ["node-0", "no-such-node"]})

    def occupy(self, draw):
        self.scene.start_job(draw)

    def disturb(self, draw):
        if draw.random() < 0.3:
            self.scene.end_jobs()
        else:
            self.scene.cordon_a_node(draw)


class Taints(OnNodes):
    module = "k8s_node_taints"

    def start(self, draw):
        return self.add_nodes() | draw.choice(SELECTIONS) | {"taints": ["nvidia.com/gpu=present:NoSchedule"]}

    def edit(self, draw, options):
        taints = [f"team={draw.choice(['vision', 'speech'])}:NoSchedule", *draw.choice([[], ["evict-"], [f"{GPU}-"]])]
        return self.selecting(options, draw.choice(SELECTIONS)) | {"taints": taints}

    def reshape(self, draw, options):
        self.occupy(draw)
        return self.selecting(options, EVERY_NODE) | {"taints": [f"evict={draw.randrange(3)}:NoExecute"]}


class Drains(OnNodes):
    module = "k8s_node_drain"

    def start(self, draw):
        return self.add_nodes() | draw.choice(SELECTIONS) | {"state": "cordoned"}

    def edit(self, draw, options):
        state = other(draw, options["state"], "cordoned", "uncordoned")
        return self.selecting(options, draw.choice(SELECTIONS)) | {"state": state}

    def reshape(self, draw, options):
        return self.selecting(options, draw.choice(SELECTIONS)) | {"state": "drained"}

    def remove(self, draw, options):
        return self.selecting(options, EVERY_NODE) | {"state": "drained"}


class Manifests(OnNodes):
    """Nothing is replaced. An object that cannot change in place is refused."""

    module = "k8s_manifests"
    reaches = frozenset({"create", "update", "remove", "refuse"})

    def start(self, draw):
        self.scene.cluster.grant_admin()
        # In a new namespace, nothing can be judged by the server until the namespace exists.
        home = draw.choice(["default", "team"])
        objects = [
            _object("v1", "ConfigMap", home, data={"mode": "a"}),
            _object("v1", "Secret", home, stringData={"token": "first-dummy-value"}),
            _object("scheduling.k8s.io/v1", "PriorityClass", None, value=10),
            _deployment(draw.choice([1, 2]), "1"),
        ]
        objects += [_object("v1", "Namespace", None, name=home)] * (home != "default")
        draw.shuffle(objects)
        return self.add_nodes() | {"definitions": objects}

    def edit(self, draw, options):
        value = f"dummy-value-{draw.randrange(1000)}"
        edits = maybe(draw, 0.5, Secret=[{"stringData": {"token": value}}])
        return _edited(options, ConfigMap={"data": {"mode": value[-3:]}}, **edits)

    def reshape(self, draw, options):
        return _edited(options, Deployment=_deployment(draw.choice([1, 2]), str(draw.randrange(2, 1000))))

    def remove(self, draw, options):
        # A namespace takes Kubernetes many seconds to remove.
        leaving = [each for each in options["definitions"] if each["kind"] != "Namespace"]
        return options | {"definitions": leaving, "state": "absent"}

    def guard(self, draw, options):
        return _edited(options, **draw.choice([{"PriorityClass": {"value": 20}}, {"ConfigMap": {"dta": {}}}]))

    def occupy(self, draw):
        """The Deployment's pods hold GPUs."""

    def disturb(self, draw):
        cluster = self.scene.cluster
        for item in cluster.list("ConfigMap", fields="metadata.name=ours"):
            if draw.random() < 0.5:
                cluster.delete("ConfigMap", "ours", item["metadata"]["namespace"])
            else:
                cluster.patch(item, {"data": {"mode": "by hand", "extra": "kept"}})


def _object(version, kind, namespace, name="ours", **fields):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


def _deployment(replicas, tag):
    container = {"name": "job", "image": f"lab.test/serving:{tag}", "resources": {"limits": {GPU: 1}}}
    template = {"metadata": {"labels": {"app": "ours"}}, "spec": {"containers": [container], "nodeName": "node-0"}}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": "ours"}}, "template": template}
    return _object("apps/v1", "Deployment", "default", spec=spec)


def _edited(options, **by_kind):
    return options | {"definitions": [each | by_kind.get(each["kind"], {}) for each in options["definitions"]]}

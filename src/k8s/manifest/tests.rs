use super::FieldError;
use crate::model::Submission;

/// The pod of the first set.
fn parse(manifest: &str) -> Result<Submission, FieldError> {
    Ok(super::parse(manifest)?.sets.remove(0).pod)
}

fn unchecked(manifest: &str) -> Vec<String> {
    super::parse(manifest).unwrap().unchecked
}

const SPEC: &str = "{containers: [{name: a, resources: {requests: {cpu: 0.5, memory: 129e6}}}]}";

fn refusal(manifest: &str) -> String {
    parse(manifest).unwrap_err().to_string()
}

fn with_container(fields: &str) -> String {
    format!("{{kind: Pod, spec: {{containers: [{{name: a, {fields}}}]}}}}")
}

fn with_spec(fields: &str) -> String {
    format!("{{kind: Pod, spec: {{containers: [{{name: a}}], {fields}}}}}")
}

#[test]
fn the_pod_is_found_in_any_kind_and_any_form() {
    let json = "{\n\t\"containers\": [{\"resources\": {\"requests\": {\"cpu\": \"500m\", \"memory\": 129000000}}}]\n}";
    for manifest in [
        SPEC.into(),
        json.into(),
        format!("\u{feff}---\r\n# a pod\r\nkind: Pod\r\nspec: {SPEC}\r\n"),
        format!(
            "kind: Job\nspec: {{template: {{metadata: {{creationTimestamp: null}}, spec: {SPEC}}}}}"
        ),
        format!("kind: CronJob\nspec: {{jobTemplate: {{spec: {{template: {{spec: {SPEC}}}}}}}}}"),
        format!(
            "kind: JobSet\nspec: {{replicatedJobs: [{{template: {{spec: {{template: {{spec: {SPEC}}}}}}}}}]}}"
        ),
        format!(
            "kind: Service\nspec: {{}}\n---\nkind: Deployment\nspec: {{template: {{spec: {SPEC}}}}}\n---\n"
        ),
    ] {
        let requests = parse(&manifest)
            .unwrap_or_else(|error| panic!("{manifest}: {error}"))
            .totals()
            .requests
            .round_up();
        assert_eq!(
            (requests.cpu_millis, requests.memory_bytes),
            (500, 129_000_000),
            "{manifest}"
        );
    }
}

#[test]
fn the_count_of_a_fragment_is_a_guess_and_named_as_one() {
    let job = format!("{{parallelism: 4, template: {{spec: {SPEC}}}}}");
    for (manifest, count) in [
        (
            format!("{{parallelism: 9, completions: 2, spec: {SPEC}}}"),
            2,
        ),
        (format!("spec: {job}"), 4),
        (
            format!("jobs: [{{replicas: 3, template: {{spec: {job}}}}}]"),
            12,
        ),
    ] {
        let workload = super::parse(&manifest).unwrap();
        assert_eq!(workload.sets[0].count, Some(count), "{manifest}");
        assert!(workload.unchecked[0].contains("is a guess"), "{manifest}");
    }
}

#[test]
fn a_limit_alone_is_the_request() {
    let requests = parse(&with_container("resources: {limits: {nvidia.com/gpu: 1}}"))
        .unwrap()
        .totals()
        .requests
        .round_up();
    assert_eq!(requests.get(&"nvidia.com/gpu".into()), 1);
}

#[test]
fn a_mistake_in_a_container_is_refused_with_its_path() {
    for (fields, path) in [
        ("resources: {requests: {cpu: 1x}}", "resources.requests.cpu"),
        ("resources: {requests: {cpu: -1}}", "resources.requests.cpu"),
        (
            "resources: {limits: {memory: Gi}}",
            "resources.limits.memory",
        ),
        (
            "resources: {requests: {cpus: 1}}",
            "resources.requests.cpus",
        ),
        (
            "resources: {limits: {nvidia.com/gpu: 0.5}}",
            "resources.limits.nvidia.com/gpu",
        ),
        (
            "resources: {requests: {cpu: 2}, limits: {cpu: 1}}",
            "resources.requests.cpu",
        ),
        ("resources: {request: {cpu: 1}}", "resources.request"),
        ("resources: {Limits: {cpu: 1}}", "resources.Limits"),
        ("resources: {cpu: 1}", "resources.cpu"),
        ("resources: [{requests: {cpu: 1}}]", "resources"),
        ("resoucres: {requests: {cpu: 1}}", "resoucres"),
        ("res: {requests: {cpu: 1}}", "res"),
        ("resources: null, requests: {cpu: 1}", "requests"),
        ("nodeSelector: {a: b}", "nodeSelector"),
        (
            "ports: [{containerPort: 1, hostPort: 80}, {containerPort: 2, hostPort: 80}]",
            "ports[1]",
        ),
        (
            "ports: [{containerPort: 1, hostport: 1}]",
            "ports[0].hostport",
        ),
        (
            "env: [{name: X, value: z, resources: {requests: {cpu: 1}}}]",
            "env[0].resources",
        ),
        (
            "readinessProbe: {httpGet: {limits: {cpu: 1}}}",
            "readinessProbe.httpGet.limits",
        ),
    ] {
        let message = refusal(&with_container(fields));
        assert!(
            message.starts_with(&format!("spec.containers[0].{path}: ")),
            "{fields}: {message}"
        );
    }
}

#[test]
fn a_mistake_in_the_spec_is_refused_with_its_path() {
    for (fields, path) in [
        (
            "tolerations: [{key: a, operator: exists}]",
            "tolerations[0].operator",
        ),
        (
            "tolerations: [{key: a, effect: NoSchedul}]",
            "tolerations[0].effect",
        ),
        ("tolerations: [{value: a}]", "tolerations[0].operator"),
        ("toleration: []", "toleration"),
        (
            "topologySpreadConstraints: [&z {maxSkew: 1, topologyKey: z, whenUnsatisfiable: DoNotSchedule}, *z]",
            "topologySpreadConstraints[1]",
        ),
        ("nodeselector: {a: b}", "nodeselector"),
        ("nodeSelector: {gpu: true}", "nodeSelector.gpu"),
        ("affinity: {nodeAfinity: {}}", "affinity.nodeAfinity"),
        ("resources: {limits: {nvidia.com/gpu: 1}}", "resources"),
        ("limits: {cpu: 1}", "limits"),
        (
            "securityContext: {hostNetwork: true}",
            "securityContext.hostNetwork",
        ),
        (
            "volumes: [{name: a, tolerations: []}]",
            "volumes[0].tolerations",
        ),
        (
            "affinity: {podAffinity: {nodeAffinity: {}}}",
            "affinity.podAffinity.nodeAffinity",
        ),
        (
            "initContainers: [{resources: {limits: {cpu: 2}}}], resources: {requests: {cpu: 1}}",
            "resources.requests.cpu",
        ),
        (
            "initContainers: [{resources: {requests: {cpu: 2}}}], resources: {limits: {cpu: 1}}",
            "resources.limits.cpu",
        ),
    ] {
        let message = refusal(&with_spec(fields));
        assert!(
            message.starts_with(&format!("spec.{path}: ")),
            "{fields}: {message}"
        );
    }
}

#[test]
fn a_mistake_around_the_spec_is_refused_with_its_path() {
    for (fields, start) in [
        ("nodeSelector: {a: b}", "nodeSelector: does not belong"),
        (
            "metadata: {labels: {nodeSelector: {a: b}}}",
            "metadata.labels.nodeSelector: does not belong",
        ),
        (
            "replica: 8",
            "replica: unknown field; did you mean `replicas`?",
        ),
        ("replicas: '8'", "replicas: invalid type"),
    ] {
        let message = refusal(&format!("spec: {{{fields}, template: {{spec: {SPEC}}}}}"));
        assert!(
            message.starts_with(&format!("spec.{start}")),
            "{fields}: {message}"
        );
    }
}

#[test]
fn a_label_or_a_volume_claim_may_use_the_name_of_a_pods_field() {
    let claim = "ephemeral: {volumeClaimTemplate: {spec: {resources: {requests: {storage: 1Gi}}}}}";
    let spec =
        format!("{{containers: [{{}}], nodeSelector: {{cpu: fast}}, volumes: [{{{claim}}}]}}");
    parse(&format!(
        "{{metadata: {{labels: {{memory: high}}}}, spec: {spec}}}"
    ))
    .unwrap();
}

#[test]
fn node_affinity_that_the_api_server_would_refuse_is_refused() {
    for (terms, place) in [
        ("", ": "),
        (
            "{matchExpressions: [{key: a, operator: In}]}",
            "[0].matchExpressions[0].values: ",
        ),
        (
            "{}, {matchExpressions: [{key: a, operator: Exists, values: [b]}]}",
            "[1].matchExpressions[0].values: ",
        ),
        (
            "{matchExpressions: [{key: a, operator: Gt, values: []}]}",
            "[0].matchExpressions[0].values: ",
        ),
        (
            "{matchExpressions: [{key: a b, operator: Exists}]}",
            "[0].matchExpressions[0]: ",
        ),
        (
            "{matchFields: [{key: metadata.name, operator: In, values: [a, b]}]}",
            "[0].matchFields[0]: ",
        ),
    ] {
        let required = format!(
            "requiredDuringSchedulingIgnoredDuringExecution: {{nodeSelectorTerms: [{terms}]}}"
        );
        let message = refusal(&with_spec(&format!(
            "affinity: {{nodeAffinity: {{{required}}}}}"
        )));
        assert!(
            message.contains(&format!(".nodeSelectorTerms{place}")),
            "{terms}: {message}"
        );
    }
}

#[test]
fn the_work_and_the_answer_stay_small_whatever_the_manifest() {
    assert!(
        refusal(&with_spec(&format!(
            "initContainers: [{}]",
            ["{}"; 1000].join(",")
        )))
        .contains("more than 1000 containers")
    );
    assert!(refusal(&[SPEC; 257].join("\n---\n")).contains("more than 256 pod sets"));
}

#[test]
fn there_must_be_a_pod_with_containers() {
    for manifest in ["", "# nothing", "words", "containers: []", "containers:"] {
        assert!(refusal(manifest).starts_with("containers: "), "{manifest}");
    }
    assert!(refusal("kind: Pod\nspec: {}").starts_with("spec.containers: "));
}

#[test]
fn deep_nesting_and_alias_bombs_are_refused() {
    let level = |n: usize| {
        format!(
            "l{n}: &l{n} [{}]\n",
            vec![format!("*l{}", n - 1); 9].join(",")
        )
    };
    let bomb = format!(
        "l0: &l0 x\n{}spec: {SPEC}",
        (1..12).map(level).collect::<String>()
    );
    assert!(refusal(&bomb).starts_with("YAML: "));
    assert!(refusal(&format!("{}{}", "[".repeat(65), "]".repeat(65))).starts_with("YAML: "));
    let tolerations = format!("tolerations: [{}]", ["{key: a}"; 1001].join(","));
    assert!(refusal(&with_spec(&tolerations)).contains("more than 1000"));
}

#[test]
fn what_is_not_evaluated_is_named() {
    for (fields, path) in [
        (
            "volumes: [{emptyDir: {}}, {iscsi: {lun: 1}}]",
            "volumes[1].iscsi",
        ),
        ("schedulingGroup: {podGroupName: gang}", "schedulingGroup"),
        ("schedulingGates: [{name: a}]", "schedulingGates"),
        ("schedulerName: volcano", "schedulerName"),
        ("workloadRef: {name: gang}", "workloadRef"),
    ] {
        let unchecked = unchecked(&with_spec(fields));
        assert!(
            matches!(&unchecked[..], [one] if one.starts_with(&format!("spec.{path}: "))),
            "{unchecked:?}"
        );
    }
    let harmless = "schedulerName: default-scheduler, topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: ScheduleAnyway}]";
    assert_eq!(unchecked(&with_spec(harmless)), [""; 0]);
}

#[test]
fn a_containers_limit_may_not_pass_the_pods() {
    let manifest = "{resources: {limits: {cpu: 1}}, containers: [{resources: {requests: {cpu: 1}, limits: {cpu: 2}}}]}";
    assert!(refusal(manifest).starts_with("containers[0].resources.limits.cpu: "));
}

#[test]
fn a_stateful_sets_claim_template_is_read_as_its_controller_does() {
    let set = "
kind: StatefulSet
spec:
  template: {spec: {containers: [{name: a}], volumes: [{name: data, persistentVolumeClaim: {claimName: replaced}}]}}
  volumeClaimTemplates:
    - metadata: {name: data, annotations: {volume.beta.kubernetes.io/storage-class: old}}
      spec: {storageClassName: new, volumeName: one}
";
    let submission = parse(set).unwrap();
    let template = &submission.claims_per_copy[0];
    assert!(submission.claims.is_empty() && template.picks_volume);
    assert_eq!(template.storage_class.as_deref(), Some("old"));
}

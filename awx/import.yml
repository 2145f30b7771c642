---
# For `awx import --conf.format yaml`. Edit the four lines marked EDIT first. docs/awx.md describes the rest.
# It holds no credential, because a second import would overwrite the secrets.

execution_environments:
  - name: gpufleet
    image: registry.example.com/gpufleet-ee:0.2.0  # EDIT: built from execution-environment.yml
    pull: missing
    natural_key: &image {type: execution_environment, name: gpufleet}

projects:
  - name: gpufleet
    organization: &organization {type: organization, name: Default}  # EDIT
    scm_type: git
    scm_url: https://git.example.com/ops/fleet.git  # EDIT: holds your inventory and a copy of awx/
    scm_update_on_launch: true
    natural_key: &project {type: project, name: gpufleet, organization: *organization}

inventory:
  - name: gpufleet
    organization: *organization
    natural_key: &inventory {type: inventory, name: gpufleet, organization: *organization}

inventory_sources:
  - name: gpufleet
    inventory: *inventory
    source: scm
    source_project: *project
    source_path: inventory/hosts.yml  # EDIT
    execution_environment: *image
    overwrite: true
    overwrite_vars: true
    update_on_launch: true
    natural_key: {type: inventory_source, name: gpufleet, inventory: *inventory}

credential_types:
  - name: Lyceum
    kind: cloud
    inputs:
      fields:
        - {id: api_key, label: API key, type: string, secret: true}
        - {id: api_url, label: API address, type: string, help_text: Leave it empty for Lyceum's own.}
      required: [api_key]
    injectors:
      env:
        LYCEUM_API_KEY: "{{ api_key }}"
        LYCEUM_API_URL: "{{ api_url }}"
    natural_key: {type: credential_type, name: Lyceum, kind: cloud}

  - name: Crusoe
    kind: cloud
    inputs:
      fields:
        - {id: access_key_id, label: Access key ID, type: string}
        - {id: secret_key, label: Secret key, type: string, secret: true}
        - {id: client_id, label: Service account ID, type: string, help_text: In place of an access key.}
        - {id: client_secret, label: Service account secret, type: string, secret: true}
        - {id: project, label: Default project, type: string, help_text: For hosts whose inventory names none.}
        - {id: api_endpoint, label: API address, type: string, help_text: Leave it empty for Crusoe's own.}
      required: []
    injectors:
      env:
        CRUSOE_ACCESS_KEY_ID: "{{ access_key_id }}"
        CRUSOE_SECRET_KEY: "{{ secret_key }}"
        CRUSOE_CLIENT_ID: "{{ client_id }}"
        CRUSOE_CLIENT_SECRET: "{{ client_secret }}"
        CRUSOE_DEFAULT_PROJECT: "{{ project }}"
        CRUSOE_API_ENDPOINT: "{{ api_endpoint }}"
    natural_key: {type: credential_type, name: Crusoe, kind: cloud}

  - name: Verda
    kind: cloud
    inputs:
      fields:
        - {id: client_id, label: Client ID, type: string}
        - {id: client_secret, label: Client secret, type: string, secret: true}
        - {id: api_url, label: API address, type: string, help_text: Leave it empty for Verda's own.}
      required: [client_id, client_secret]
    injectors:
      env:
        VERDA_CLIENT_ID: "{{ client_id }}"
        VERDA_CLIENT_SECRET: "{{ client_secret }}"
        VERDA_API_URL: "{{ api_url }}"
    natural_key: {type: credential_type, name: Verda, kind: cloud}

  - name: Lambda
    kind: cloud
    inputs:
      fields:
        - {id: api_key, label: API key, type: string, secret: true}
        - {id: api_url, label: API address, type: string, help_text: Leave it empty for Lambda's own.}
      required: [api_key]
    injectors:
      env:
        LAMBDA_API_KEY: "{{ api_key }}"
        LAMBDA_API_URL: "{{ api_url }}"
    natural_key: {type: credential_type, name: Lambda, kind: cloud}

  - name: OSMO
    kind: cloud
    inputs:
      fields:
        - {id: url, label: Service address, type: string, help_text: Without /api.}
        - {id: token, label: Access token, type: string, secret: true, help_text: It needs the role osmo-admin.}
      required: [url, token]
    injectors:
      env:
        OSMO_URL: "{{ url }}"
        OSMO_TOKEN: "{{ token }}"
    natural_key: {type: credential_type, name: OSMO, kind: cloud}

  # AWX's own AWS credential has no Region, which a journal in S3 needs.
  - name: gpufleet journal
    kind: cloud
    inputs:
      fields:
        - {id: location, label: Location, type: string, help_text: "Such as s3://acme-ops/gpufleet."}
        - {id: region, label: AWS Region, type: string, help_text: "The bucket's, for a journal in S3."}
      required: [location]
    injectors:
      env:
        GPUFLEET_JOURNAL: "{{ location }}"
        AWS_REGION: "{{ region }}"
    natural_key: {type: credential_type, name: gpufleet journal, kind: cloud}

  - name: gpufleet journal in HCP Terraform
    kind: cloud
    inputs:
      fields:
        - {id: token, label: API token, type: string, secret: true, help_text: "A team's or a user's."}
        - {id: address, label: Address, type: string, help_text: Only for Terraform Enterprise or another region.}
      required: [token]
    injectors:
      env:
        TFE_TOKEN: "{{ token }}"
        TFE_ADDRESS: "{{ address }}"
    natural_key: {type: credential_type, name: gpufleet journal in HCP Terraform, kind: cloud}

# An answer beats the inventory, so a question about what an inventory may set has no default.
job_templates:
  - <<: &template
      project: *project
      inventory: *inventory
      execution_environment: *image
      job_type: run
      diff_mode: true
      forks: 50
      job_slice_count: 1
      allow_simultaneous: false
      ask_limit_on_launch: true
      survey_enabled: true
    name: gpufleet plan
    description: Shows what would change and what it would cost. Changes nothing.
    playbook: awx/playbooks/site.yml
    job_type: check
    related:
      survey_spec: &plan_survey
        name: Plan
        description: Approving a plan is consent for all that it lists, reboots and interrupted jobs included.
        spec:
          - &listed_jobs
            variable: gpufleet_when_busy
            question_name: Jobs that the plan lists as at risk
            question_description: Wait for them, or evict them. Unanswered, they are evicted unless the inventory says wait.
            type: multiplechoice
            choices: [wait, evict]
            required: false
          - variable: gpufleet_plan_lifetime
            question_name: How long the plan can be applied
            type: multiplechoice
            choices: [1h, 8h, 24h]
            required: false
    natural_key: &plan {type: job_template, name: gpufleet plan, organization: *organization}

  - <<: *template
    name: gpufleet apply
    description: Carries out an approved plan, and refuses to run without one. Start it through gpufleet change.
    playbook: awx/playbooks/site.yml
    extra_vars: "gpufleet_require_approval: true"
    related:
      survey_spec:
        name: Apply
        description: The workflow answers this for you.
        spec: [*listed_jobs]
    natural_key: &apply {type: job_template, name: gpufleet apply, organization: *organization}

  - <<: *template
    name: gpufleet pin driver
    description: Pins and validates the NVIDIA driver, with a canary before any disruptive change.
    playbook: awx/playbooks/pin_driver.yml
    ask_job_type_on_launch: true
    related:
      survey_spec:
        name: Pin driver
        description: Choose the hosts with the limit.
        spec:
          - variable: pin_version
            question_name: Driver version
            question_description: Exact, like 580.178.04. Put it in the inventory too, or the next plan undoes it.
            type: text
            min: 1
            max: 32
            required: true
          - variable: rolling_batches
            question_name: Batch sizes
            question_description: The last one repeats. Unanswered, the inventory decides.
            type: multiplechoice
            choices: ["1", "1,10%", "1,25%", "1,50%"]
            required: false
          - &when_busy
            variable: gpufleet_when_busy
            question_name: If running work is in the way
            question_description: Fail and name it, wait for it, or evict it. Unanswered, the inventory decides.
            type: multiplechoice
            choices: [fail, wait, evict]
            required: false
          - &may_reboot
            variable: gpufleet_allow_reboot
            question_name: May hosts reboot?
            type: multiplechoice
            choices: ["false", "true"]
            default: "false"
            required: false
    natural_key: {type: job_template, name: gpufleet pin driver, organization: *organization}

  - <<: *template
    name: gpufleet validate
    description: Tests every host and pool. A pool's test may launch a node.
    playbook: awx/playbooks/validate.yml
    related:
      survey_spec: &validate_survey
        name: Validate
        description: How deep the test of each host goes.
        spec:
          - variable: validate_host_container_test
            question_name: Run a test container on each host?
            question_description: Unanswered, the inventory decides.
            type: multiplechoice
            choices: ["true", "false"]
            required: false
    natural_key: {type: job_template, name: gpufleet validate, organization: *organization}

  # The only sliced template. Slices of a change would each have a canary and batches of their own.
  - <<: *template
    name: gpufleet validate hosts
    description: Tests every host, in slices over the execution nodes.
    playbook: awx/playbooks/validate_hosts.yml
    job_slice_count: 4
    ask_job_slice_count_on_launch: true
    ask_limit_on_launch: false  # a slice with no host inside the limit would fail
    related:
      survey_spec: *validate_survey
    natural_key: &validate_hosts {type: job_template, name: gpufleet validate hosts, organization: *organization}

  - <<: *template
    name: gpufleet load test
    description: Puts every idle host and node under load, and fails where that cannot be done.
    playbook: awx/playbooks/validate.yml
    extra_vars: "{validate_host_level: load, validate_cluster_level: load}"
    related:
      survey_spec:
        name: Load test
        description: A longer test finds GPUs that slow down only once they are hot.
        spec:
          - variable: validate_host_duration
            question_name: How long on each host
            type: multiplechoice
            choices: [30s, 2m, 10m]
            required: false
          - variable: validate_cluster_duration
            question_name: How long on each node
            type: multiplechoice
            choices: [30s, 2m, 10m]
            required: false
    natural_key: {type: job_template, name: gpufleet load test, organization: *organization}

  - <<: *template
    name: gpufleet repair
    description: Takes faulty GPUs out of service, and resets, reboots or replaces them.
    playbook: awx/playbooks/repair.yml
    ask_job_type_on_launch: true
    related:
      survey_spec:
        name: Repair
        description: The job type Check shows what would be done about the faults that earlier tests have found.
        spec:
          - *when_busy
          - *may_reboot
          - variable: gpufleet_allow_replace
            question_name: May VMs and nodes be replaced?
            type: multiplechoice
            choices: ["false", "true"]
            default: "false"
            required: false
    natural_key: {type: job_template, name: gpufleet repair, organization: *organization}

  - <<: *template
    name: gpufleet audit
    description: Reports what the fleet pays for, and what is wrong with it. Changes nothing.
    playbook: awx/playbooks/audit.yml
    ask_limit_on_launch: false
    related:
      survey_spec:
        name: Audit
        description: A failed job is what AWX sends notifications for.
        spec:
          - variable: gpufleet_audit_fail_on
            question_name: Fail on findings of this severity or worse
            type: multiplechoice
            choices: [never, critical, warning]
            default: critical
            required: false
    natural_key: &audit {type: job_template, name: gpufleet audit, organization: *organization}

  - <<: *template
    name: gpufleet reap
    description: Saves the results of VMs whose lifetime is over, and terminates them.
    playbook: awx/playbooks/reap.yml
    ask_job_type_on_launch: true
    related:
      survey_spec:
        name: Reap
        description: What to do with a VM that is past its lifetime and still busy.
        spec: [*when_busy]
    natural_key: &reap {type: job_template, name: gpufleet reap, organization: *organization}

  - <<: *template
    name: gpufleet teardown
    description: Removes the declared pools, reservations, cluster layer and VMs.
    playbook: awx/playbooks/teardown.yml
    ask_job_type_on_launch: true
    related:
      survey_spec:
        name: Teardown
        description: This cannot be undone. The job type Check shows what would go.
        spec:
          - variable: gpufleet_confirm
            question_name: Type the fleet's name
            type: text
            min: 1
            max: 256
            required: true
          - *when_busy
    natural_key: {type: job_template, name: gpufleet teardown, organization: *organization}

workflow_job_templates:
  - name: gpufleet change
    description: Plans, waits for approval, applies exactly that plan, and validates the hosts.
    organization: *organization
    allow_simultaneous: false
    ask_limit_on_launch: true
    survey_enabled: true
    natural_key: &change {type: workflow_job_template, name: gpufleet change, organization: *organization}
    related:
      survey_spec: *plan_survey
      # Last step first, so that each can name its successor.
      workflow_nodes:
        - identifier: validate
          workflow_job_template: *change
          unified_job_template: *validate_hosts
          natural_key: &validate_step {type: workflow_job_template_node, identifier: validate, workflow_job_template: *change}

        - identifier: apply
          workflow_job_template: *change
          unified_job_template: *apply
          related:
            success_nodes: [*validate_step]
          natural_key: &apply_step {type: workflow_job_template_node, identifier: apply, workflow_job_template: *change}

        - identifier: approve
          workflow_job_template: *change
          related:
            create_approval_template:
              name: Approve the plan
              description: Read the summary at the end of the plan job. Apply may do that, and no more.
              timeout: 86400  # a plan's default lifetime
            success_nodes: [*apply_step]
          natural_key: &approve_step {type: workflow_job_template_node, identifier: approve, workflow_job_template: *change}

        - identifier: plan
          workflow_job_template: *change
          unified_job_template: *plan
          related:
            success_nodes: [*approve_step]
          natural_key: {type: workflow_job_template_node, identifier: plan, workflow_job_template: *change}

schedules:
  - name: Daily audit
    unified_job_template: *audit
    rrule: DTSTART:20260101T060000Z RRULE:FREQ=DAILY;INTERVAL=1
    enabled: true
    natural_key: {type: schedule, name: Daily audit, unified_job_template: *audit}

  - name: Hourly reap
    unified_job_template: *reap
    rrule: DTSTART:20260101T001500Z RRULE:FREQ=HOURLY;INTERVAL=1
    enabled: true
    natural_key: {type: schedule, name: Hourly reap, unified_job_template: *reap}

---
# A GKE Standard cluster. See docs/gke.md. Credentials come from GOOGLE_APPLICATION_CREDENTIALS or gcloud's login.
gke_clusters:
  hosts:
    vision:  # the cluster's name at Google
      gke_project: acme-research
      gke_location: us-central1
      gke_node_pools:
        l4:
          machine_type: g2-standard-8
          node_count: 2  # in total, in the first of the cluster's zones that has them
  vars:
    gpufleet_name: research  # marks everything that this fleet owns

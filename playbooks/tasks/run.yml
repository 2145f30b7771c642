---
# A playbook that has one stage.
- name: Begin
  ansible.builtin.import_tasks: begin.yml

- name: Work, and sum up whatever happens
  block:
    - name: Work
      ansible.builtin.import_tasks: stage.yml
  always:
    - name: Sum up
      ansible.builtin.import_tasks: summary.yml

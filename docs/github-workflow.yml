# Save this as .github/workflows/topstitch.yml. github-actions.md says how to set it up.
name: topstitch

on:
  pull_request:
  push:
    branches: [main]
    paths: ["recipes/**", "patches/**"]
  schedule:
    - cron: "17 6 * * 1"
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  TOPSTITCH_REQUIREMENT: ${{ vars.TOPSTITCH_REQUIREMENT }}
  GIT_AUTHOR_NAME: github-actions[bot]
  GIT_AUTHOR_EMAIL: 41898282+github-actions[bot]@users.noreply.github.com
  GIT_COMMITTER_NAME: github-actions[bot]
  GIT_COMMITTER_EMAIL: 41898282+github-actions[bot]@users.noreply.github.com

jobs:
  check:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/cache@v5
        with:
          path: ~/.cache/topstitch
          key: topstitch-${{ hashFiles('recipes/*') }}
          restore-keys: topstitch-
      - run: pipx install "$TOPSTITCH_REQUIREMENT"
      - uses: docker/login-action@v3
        if: ${{ !github.event.pull_request.head.repo.fork && github.actor != 'dependabot[bot]' }}
        with:
          registry: ${{ vars.REGISTRY }}
          username: ${{ vars.REGISTRY_USER }}
          password: ${{ secrets.REGISTRY_PASSWORD }}
      - name: Check the patches
        run: topstitch check recipes --markdown | tee -a "$GITHUB_STEP_SUMMARY"

  publish:
    if: github.event_name == 'push'
    runs-on: [self-hosted, gpu]
    permissions:
      contents: write
    concurrency: publish
    steps:
      - uses: actions/checkout@v5
        with:
          ref: main # With the locks that earlier runs committed.
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install --upgrade "$TOPSTITCH_REQUIREMENT"
      - uses: docker/login-action@v3
        with:
          registry: ${{ vars.REGISTRY }}
          username: ${{ vars.REGISTRY_USER }}
          password: ${{ secrets.REGISTRY_PASSWORD }}
      - name: Publish
        run: topstitch publish recipes --junit "$RUNNER_TEMP/tests.xml"
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: tests
          path: ${{ runner.temp }}/tests.xml
      - name: Commit the locks
        if: ${{ !cancelled() }} # Some recipes may have been published although another failed.
        run: |
          git add --all -- recipes
          git diff --cached --quiet && exit 0
          git commit --message "Record what was published"
          git pull --rebase
          git push

  status:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    permissions:
      contents: read
      issues: write
    env:
      GITHUB_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # A patch's age comes from the history.
      - uses: actions/cache@v5
        with:
          path: ~/.cache/topstitch
          key: topstitch-status-${{ github.run_id }}
          restore-keys: topstitch-
      - run: pipx install "$TOPSTITCH_REQUIREMENT"
      - uses: docker/login-action@v3
        with:
          registry: ${{ vars.REGISTRY }}
          username: ${{ vars.REGISTRY_USER }}
          password: ${{ secrets.REGISTRY_PASSWORD }}
      - name: Find the status
        run: topstitch status --markdown | tee "$RUNNER_TEMP/status.md" >> "$GITHUB_STEP_SUMMARY"
      - name: Update the issue
        run: |
          report="$RUNNER_TEMP/status.md"
          number=$(gh issue list --label patch-status --json number --jq '.[0].number // empty')
          if [ -z "$number" ]; then
            gh label create patch-status --force
            gh issue create --title "Patch status" --label patch-status --body-file "$report"
          elif [ "$(gh issue view "$number" --json body --jq .body)" != "$(cat "$report")" ]; then
            gh issue edit "$number" --body-file "$report"
            gh issue comment "$number" --body-file "$report"
          fi

  bump:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: [self-hosted, gpu]
    permissions:
      contents: write
      pull-requests: write
    concurrency: bump
    env:
      GITHUB_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install --upgrade "$TOPSTITCH_REQUIREMENT"
      - uses: docker/login-action@v3
        with:
          registry: ${{ vars.REGISTRY }}
          username: ${{ vars.REGISTRY_USER }}
          password: ${{ secrets.REGISTRY_PASSWORD }}
      - name: Bump
        id: bump
        run: |
          topstitch bump recipes --markdown | tee "$RUNNER_TEMP/bump.md" >> "$GITHUB_STEP_SUMMARY"
          git add --all
          git diff --cached --quiet && exit 0
          git commit --message "Move to the newest bases"
          echo changed=true >> "$GITHUB_OUTPUT"
      - name: Test
        id: test
        if: steps.bump.outputs.changed
        run: topstitch build recipes
      - name: Open or update the pull request
        if: ${{ !cancelled() && steps.bump.outputs.changed }}
        env:
          TESTS: ${{ steps.test.outcome }}
        run: |
          branch=topstitch/bump body="$RUNNER_TEMP/bump.md"
          printf '\n**The tests of this job: %s.**\n' "$TESTS" >> "$body"
          number=$(gh pr list --head "$branch" --json number --jq '.[0].number // empty')
          if [ -n "$number" ]; then
            if git log --format=%ae "HEAD..origin/$branch" | grep -vxF "$GIT_AUTHOR_EMAIL"; then
              echo "::notice::Someone has pushed to $branch, so it stays as it is."
              exit 0
            fi
            git diff --quiet HEAD "origin/$branch" || git push --force-with-lease origin "HEAD:$branch"
            gh pr edit "$number" --body-file "$body"
          else
            git push --force-with-lease origin "HEAD:refs/heads/$branch"
            gh pr create --head "$branch" --title "Move to the newest bases" --body-file "$body"
          fi

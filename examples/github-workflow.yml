# Runs a mission on request, and uploads its result. Save it as .github/workflows/mission.yml.
name: Mission
on:
  workflow_dispatch:
    inputs:
      objective:
        description: What the mission should do
        required: true
permissions:
  contents: read
jobs:
  mission:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.15"
      - uses: actions/setup-node@v6
        with:
          node-version: 26
      - name: Install missiond
        env:
          MISSIOND_SOURCE: ${{ vars.MISSIOND_SOURCE }} # a wheel's URL, or git+URL
        run: pip install "$MISSIOND_SOURCE"
      - name: Run the mission
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          OBJECTIVE: ${{ inputs.objective }} # a variable, so that the shell does not interpret the text
        # exec makes a cancelled job signal missiond, and not only the shell.
        run: exec missiond run --ci --no-worktree --max-cost 5 --max-minutes 30 -- "$OBJECTIVE" > "$RUNNER_TEMP/result.json"
      - name: Save the change
        if: always()
        run: git add --all && git diff --binary "$GITHUB_SHA" > "$RUNNER_TEMP/change.patch"
      - uses: actions/upload-artifact@v5
        if: always()
        with:
          name: mission
          path: |
            ${{ runner.temp }}/result.json
            ${{ runner.temp }}/change.patch

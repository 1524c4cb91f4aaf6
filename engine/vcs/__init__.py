"""Git operations. This package knows nothing of missions.

| Module | Job |
| --- | --- |
| `process` | Run a process whose timeout or cancellation kills all that it started |
| `command` | `Git`, which runs commands in one directory |
| `errors` | Translate Git's failures into errors with a cause and a next step |
| `layout` | Find checkouts and Git directories without running Git |
| `checkout` | `Checkout`, the stored description of a worktree |
| `branches` | Name branches, and detect unmerged commits |
| `status` | List uncommitted paths and changed lines |
| `submodules` | List and clone submodules |
| `copies` | Copy uncommitted files into a worktree, and keep them out of its commits |
| `creation` | Create a worktree, or roll its creation back |
| `trees` | Snapshot a working tree, without the files that checks generate |
| `diff` | Compare two trees, by file |
| `commits` | Commit a tree under the user's identity, hooks and signing |
| `merges` | Merge, try a commit in a worktree, and advance a branch |
| `rebasing` | Move a worktree's work onto a newer commit, and find the conflict markers left in it |
| `scratch` | Check a tree out in a disposable repository |
| `pull_requests` | Push a branch, and open its pull request |
| `logged_command` | Run a user's shell command with its output in a file |
| `unique_files` | Find the files that Git does not track and that exist nowhere else |
| `removal` | Remove a worktree without losing data |
"""

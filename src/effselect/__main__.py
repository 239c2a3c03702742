from effselect.cli import main

main()
